package node_test

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestStreamStartsLiveAndKeepsItsFraming(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	publish(t, n, mqtttest.Retained("a/old", "retained"))
	s := openStream(t, n, "filter=a/%23&filter=a/%2B&filter=a/%23&filter=b%2F")
	const awkward = "a/x\r\n\nevent: error\ndata: \u2028"
	post(t, n, "other", "unmatched")
	receipt := post(t, n, awkward, "\n\nid: 1\r\xff")
	post(t, n, "b/", "")

	got := s.next()
	want := api.Event{Topic: awkward, Message: api.Message{
		Payload: []byte("\n\nid: 1\r\xff"), Version: receipt.Version, Position: receipt.Position, Token: receipt.Token,
		Origin: "a/" + get[api.Status](t, n, "/v1/status").Incarnation, Time: got.Time,
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if got := s.next(); got.Topic != "b/" {
		t.Errorf("got %+v, want the message to b/", got)
	}
	request(t, n, http.MethodHead, "/v1/stream?filter=a").ok(t)
}

func TestStreamCanResumeBeforeItsFirstEvent(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	post(t, n, "t", "before")
	s := openStream(t, n, "filter=t")
	s.block()
	must(t, s.Close())
	post(t, n, "t", "missed")
	post(t, n, "t", "newest")
	if got := openStream(t, n, "filter=t&from=earliest&last=1", "Last-Event-ID", s.id).next(); string(got.Payload) != "missed" {
		t.Errorf("got %q", got.Payload)
	}
	expectFailure(t, send(t, n, http.MethodGet, "/v1/stream?filter=t", "", "Last-Event-ID", "10m"), http.StatusBadRequest, "Last-Event-ID: the token is garbled")
	expectFailure(t, send(t, start(t, newConfig(t, "b")), http.MethodGet, "/v1/stream?filter=t", "", "Last-Event-ID", s.id), http.StatusGone, "another cluster")
}

// The first page of this replay has only topics without a message to send.
func TestStreamGivesNoIDBetweenTwoTopics(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	c := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "c"})
	must(t, c.Stream(limits.PageMessages+1, 64, func(i int) packets.Packet { return mqtttest.Message("t/"+strconv.Itoa(i), "") }))
	from := post(t, n, "other", "").Token
	post(t, n, "t/z", "wanted")

	s := openStream(t, n, "filter=t/%23&last=1&from="+from)
	if _, data := s.block(); data != "" || s.id != "" {
		t.Errorf("the stream opens with id %q and data %q, want a bare keep-alive", s.id, data)
	}
	expectWords(t, "before the only message", payloadsOf(s.until("wanted")), "")
}

func TestStreamHandsOverToLiveWithNoGapOrRepeat(t *testing.T) {
	const each = limits.PageMessages + 100
	n := start(t, newConfig(t, "a"))
	fill(t, n, each, 0)
	together(t, map[string]func(*testing.T){
		"publisher": func(t *testing.T) { fill(t, n, each, 0) },
		"reader": func(t *testing.T) {
			s, live := openStream(t, n, "filter=%23&from=earliest"), false
			for want := 1; want <= 2*each; want++ {
				got := s.next()
				if int(got.Position) != want || got.Replay && live || !got.Replay && want <= each {
					t.Fatalf("got position %d with replay %t, want position %d", got.Position, got.Replay, want)
				}
				live = !got.Replay
			}
		},
	})
}

func TestStoppingNodeEndsItsStreams(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	s := openStream(t, n, "filter=t")
	must(t, n.Close())
	s.expectError("the node is stopping")
}
