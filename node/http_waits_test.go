package node_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/node"
)

func TestWhatTakesRealTime(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(*testing.T){
		"no quorum":                 func(t *testing.T) { testWithoutAQuorum(t, node.AckQuorum) },
		"no quorum under local ack": func(t *testing.T) { testWithoutAQuorum(t, node.AckLocal) },
		"island":                    testIsland,
		"barrier across an island":  testBarrierAcrossAnIsland,
		"full origin log":           testFullOriginLog,
		"no cluster":                testWithoutACluster,
		"slow body":                 testSlowBody,
		"streams are bounded":       testStreamsAreBounded,
		"retention":                 testRetention,
		"overtaken":                 testStreamBehindRetention,
	})
}

func testWithoutACluster(t *testing.T) {
	n, requests := launchWaiting(t), map[string]func(*testing.T){}
	for route, method := range map[string]string{record: http.MethodPut, record + "&stale=true": http.MethodGet, "/v1/history?topic=t": http.MethodGet, "/v1/publish?topic=t": http.MethodPost} {
		requests[route] = func(t *testing.T) {
			expectFailure(t, send(t, n, method, route, "1"), http.StatusServiceUnavailable, "not yet joined")
		}
	}
	requests["an EventSource that reconnects"] = func(t *testing.T) {
		openStream(t, n, "filter=t", "Accept", "text/event-stream", "Last-Event-ID", "x").expectError("not yet joined")
	}
	together(t, requests)
}

func testSlowBody(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	// Together they announce more than there is room for.
	var slow []rawRequest
	for range limits.InboundBytes/node.Defaults().MaxPacketSize + 1 {
		slow = append(slow, beginRaw(t, n, http.MethodPut, record, node.Defaults().MaxPacketSize))
	}
	large := strings.Repeat("x", 2*limits.SmallBodyBytes)
	send(t, n, http.MethodPut, record, large).ok(t)
	for _, r := range slow {
		expectFailure(t, r.answer(t), http.StatusRequestTimeout, "too slowly")
	}
	expectRecord(t, n, large)
}

// flood publishes more than the socket buffers between a node and a stuck reader can hold.
func flood(t *testing.T, n *node.Node) (messages int) {
	return len(fill(t, n, 64, limits.PageBytes/2))
}

func openStuck(t *testing.T, n *node.Node, query string) *stream {
	r := beginRaw(t, n, http.MethodGet, "/v1/stream?"+query, 0)
	must(t, r.SetReadBuffer(64*limits.KiB))
	return streamOf(t, r.response(t)) //nolint:bodyclose // streamOf does
}

func testStreamsAreBounded(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	for range limits.Streams - 1 {
		openStream(t, n, "filter=quiet&stale=true")
	}
	stuck := openStuck(t, n, "filter=t")
	another := func() answer { return request(t, n, http.MethodHead, "/v1/stream?filter=t") }
	must(t, hasStatus(another(), http.StatusServiceUnavailable))
	send(t, n, http.MethodPut, "/v1/record?topic=other", "streams do not crowd out writes").ok(t)

	flood(t, n)
	eventually.Check(t, func() error { return hasStatus(another(), http.StatusOK) })
	if _, err := io.Copy(io.Discard, stuck.lines); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the stuck stream ends with %v, want it cut short", err)
	}
}

func startWithShortRetention(t *testing.T) *node.Node {
	config := newConfig(t, "a")
	config.RetentionAge = time.Second
	return start(t, config)
}

// awaitEmptyLog waits until retention has dropped every message.
func awaitEmptyLog(t *testing.T, n *node.Node) api.Status {
	return awaitStatus(t, n, "an empty log", func(s api.Status) bool { return s.Retention.LogBytes == 0 })
}

func testRetention(t *testing.T) {
	n := startWithShortRetention(t)
	quiet := openStream(t, n, "filter=quiet")
	quiet.block()
	first := quiet.id
	send(t, n, http.MethodPut, record, "kept").ok(t)
	last := post(t, n, "t", "dropped")
	if r := awaitEmptyLog(t, n).Retention; r.FloorPosition != last.Position || r.FloorTime.IsZero() || r.CarriedValueBytes == 0 || r.CarriedOwedBytes != 0 {
		t.Errorf("got %+v, want the floor at %d and only a value carried over", r, last.Position)
	}
	expectRecord(t, n, "kept")
	expectWords(t, "history", historyOf(t, n, "topic=t"), "")
	for _, route := range []string{"/v1/history?topic=t&from=" + first, "/v1/history?topic=t&from=1h", "/v1/stream?filter=t&from=" + first} {
		expectFailure(t, request(t, n, http.MethodGet, route), http.StatusGone, "retention has dropped")
	}

	for quiet.id != last.Token {
		if _, data := quiet.block(); data != "" {
			t.Fatalf("a quiet stream has %s", data)
		}
	}
	resumed := openStream(t, n, "filter=quiet", "Last-Event-ID", quiet.id)
	post(t, n, "quiet", "end")
	expectWords(t, "the quiet stream and its resume", payloadsOf(append(quiet.until("end"), resumed.until("end")...)), "")
}

func testStreamBehindRetention(t *testing.T) {
	n := startWithShortRetention(t)
	s := openStuck(t, n, "filter=t")
	sent := flood(t, n)
	awaitEmptyLog(t, n)
	if got := s.expectError("retention has dropped"); got >= sent {
		t.Errorf("got %d of %d messages before the error", got, sent)
	}
}

func TestUnreadableMessageIsNamedAndCanBeReplaced(t *testing.T) {
	config := newConfig(t, "a")
	n := start(t, config)
	fill(t, n, 1, limits.PageBytes)
	const damaged = `{"this is":"about to be damaged"}`
	send(t, n, http.MethodPut, record, damaged).ok(t)
	first := get[api.History](t, n, "/v1/history?topic=t")
	must(t, n.Close())
	n = start(t, config)
	must(t, filepath.WalkDir(filepath.Join(config.DataDir, "store"), func(path string, _ os.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".seg" {
			return err
		}
		b, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(path, bytes.ReplaceAll(b, []byte(damaged), bytes.ToUpper([]byte(damaged))), 0o600)
	}))

	const cause = "the message at position 2 is unreadable"
	for route, method := range map[string]string{
		record: http.MethodGet, record + "&": http.MethodPatch,
		"/v1/history?topic=t&from=" + first.Next: http.MethodGet, "/v1/stream?filter=t&last=1": http.MethodGet,
	} {
		a := send(t, n, method, route, "{}")
		if expectFailure(t, a, http.StatusInternalServerError, cause); strings.Contains(a.body, config.DataDir) {
			t.Errorf("%s names a file: %s", route, a.body)
		}
	}
	expectFailure(t, send(t, n, http.MethodPut, record, "1", "If-Match", "*"), http.StatusInternalServerError, cause)
	if got := openStream(t, n, "filter=t&from=earliest").expectError(cause); got != 1 {
		t.Errorf("got %d messages before the error, want 1", got)
	}
	send(t, n, http.MethodPut, record, "mended").ok(t)
	expectRecord(t, n, "mended")
}
