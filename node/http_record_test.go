package node_test

import (
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

const record = "/v1/record?topic=t"

func expectRecord(t *testing.T, n *node.Node, want string) (etag string) {
	t.Helper()
	a := request(t, n, http.MethodGet, record).ok(t)
	if a.body != want {
		t.Fatalf("the value is %.80q, want %.80q", a.body, want)
	}
	return a.etag()
}

func TestRecordIsTheRetainedValue(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	const topic = "/a//../Zürich & co" // would not survive in a path
	route := "/v1/record?topic=" + url.QueryEscape(topic)
	expectValue := func(want string) (etag string) {
		t.Helper()
		a := request(t, n, http.MethodGet, route)
		if a.code != http.StatusOK || a.body != want {
			t.Fatalf("got status %d and %q, want %q", a.code, a.body, want)
		}
		if a.header.Get("Content-Type") != "application/octet-stream" || a.header.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("a browser could render this value: %v", a.header)
		}
		return a.header.Get("ETag")
	}

	publish(t, n, mqtttest.Message(topic, "not retained"))
	expectFailure(t, request(t, n, http.MethodGet, route), http.StatusNotFound, "has no retained value")

	publish(t, n, mqtttest.Retained(topic, "<html>"))
	first := expectValue("<html>")
	publish(t, n, mqtttest.Message(topic, "not retained"))
	if etag := expectValue("<html>"); etag != first {
		t.Errorf("a plain message moved the ETag from %s to %s", first, etag)
	}

	publish(t, n, mqtttest.Retained(topic, "\x00\xff"))
	history := get[api.History](t, n, "/v1/history?topic="+url.QueryEscape(topic)).Messages
	if etag := expectValue("\x00\xff"); etag <= first || etag != strconv.Quote(history[3].Version) {
		t.Errorf("the ETag is %s after %s, want the newer version %s", etag, first, history[3].Version)
	}

	publish(t, n, mqtttest.Retained(topic, ""))
	expectFailure(t, request(t, n, http.MethodGet, route), http.StatusNotFound, "has no retained value")
}

func TestRecordWritesAreRetainedMessages(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	c := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "c"})
	c.Subscribe(mqtttest.Filter("t"))

	// The content type is that of curl -d.
	put := send(t, n, http.MethodPut, record, `{"id": 12345678901234567890, "old": 1}`, "Content-Type", "application/x-www-form-urlencoded")
	if receipt := decode[api.Receipt](t, put); receipt.Position != 1 || put.etag() != strconv.Quote(receipt.Version) || put.etag() != request(t, n, http.MethodHead, record).etag() {
		t.Errorf("got %+v with ETag %s, want position 1 and the value's version", receipt, put.etag())
	}
	const merged = `{"id":12345678901234567890,"html":"<b>&"}`
	patch := send(t, n, http.MethodPatch, record, `{"old": null, "html": "<b>&"}`).ok(t)
	if patch.body != merged || patch.etag() != expectRecord(t, n, merged) {
		t.Errorf("the patch answers %s with ETag %s", patch.body, patch.etag())
	}
	if deleted := request(t, n, http.MethodDelete, record).ok(t); deleted.etag() <= patch.etag() {
		t.Errorf("the delete has the ETag %s after %s", deleted.etag(), patch.etag())
	}
	expectFailure(t, request(t, n, http.MethodGet, record), http.StatusNotFound, "no retained value")
	send(t, n, http.MethodPatch, record, `{"new":1,"none":null}`).ok(t)
	c.ExpectPayloads(`{"id": 12345678901234567890, "old": 1}`, merged, "", `{"new":1}`)
}

func TestConditions(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	// In a header, ETAG stands for that of the last write, and BARE for the same without quotes.
	for _, c := range []struct {
		exists      bool
		header, is  string
		read, write int
	}{
		{true, "If-Match", "ETAG", 200, 200},
		{true, "If-Match", "BARE", 200, 200},
		{true, "If-Match", `"x", ETAG`, 200, 200},
		{true, "If-Match", "*", 200, 200},
		{true, "If-Match", "W/ETAG", 412, 412},
		{true, "If-Match", `"x,*,y"`, 412, 412},
		{true, "If-Match", "", 412, 412},
		{false, "If-Match", "*", 404, 412},
		{false, "If-Match", "ETAG", 404, 412},
		{true, "If-None-Match", "*", 304, 412},
		{true, "If-None-Match", `"x",W/ETAG`, 304, 412},
		{true, "If-None-Match", `"x"`, 200, 200},
		{false, "If-None-Match", "*", 404, 200},
	} {
		for method, want := range map[string]int{http.MethodGet: c.read, http.MethodPut: c.write, http.MethodPatch: c.write, http.MethodDelete: c.write} {
			before := send(t, n, http.MethodPut, record, "1").ok(t)
			if !c.exists {
				before = request(t, n, http.MethodDelete, record).ok(t)
			}
			header := strings.NewReplacer("ETAG", before.etag(), "BARE", strings.Trim(before.etag(), `"`)).Replace(c.is)
			got := send(t, n, method, record, "2", c.header, header).code
			wrote := get[api.Status](t, n, "/v1/status").Position > decode[api.Receipt](t, before).Position
			if got != want || wrote != (method != http.MethodGet && want == http.StatusOK) {
				t.Errorf("%s with %+v: status %d, and wrote is %t", method, c, got, wrote)
			}
		}
	}
}

func TestExpiredValueCountsAsAbsent(t *testing.T) {
	t.Parallel()
	n := start(t, newConfig(t, "a"))
	m := mqtttest.Retained("t", `{"old":1}`)
	m.Properties.MessageExpiryInterval = 1
	mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "c", Version: 5}).Publish(m)
	eventually.Check(t, func() error { return hasStatus(request(t, n, http.MethodGet, record), http.StatusNotFound) })

	expectFailure(t, send(t, n, http.MethodPut, record, "1", "If-Match", "*"), http.StatusPreconditionFailed, "no retained value")
	send(t, n, http.MethodPatch, record, `{"new":1}`, "If-None-Match", "*").ok(t)
	expectRecord(t, n, `{"new":1}`)
	expectWords(t, "history", historyOf(t, n, "topic=t"), `{"old":1} {"new":1}`)
	expectWords(t, "a replay", payloadsOf(openStream(t, n, "filter=t&from=earliest").until(`{"new":1}`)), "")
}

func TestBadWritesChangeNothing(t *testing.T) {
	config := newConfig(t, "a")
	config.MaxPacketSize = 2 * limits.SmallBodyBytes
	n := start(t, config)
	full := `{"a":"` + strings.Repeat("x", config.MaxPacketSize-len(`{"a":""}`)) + `"}`
	send(t, n, http.MethodPut, record, full).ok(t)
	last := decode[api.Receipt](t, send(t, n, http.MethodPut, "/v1/record?topic=text", "21.5 C"))

	for _, c := range []struct {
		method, route, body string
		code                int
		cause               string
	}{
		{http.MethodPut, record, "", http.StatusBadRequest, "use DELETE"},
		{http.MethodPut, "/v1/record?topic=a/%23", "1", http.StatusBadRequest, "cannot hold + or #"},
		{http.MethodPut, record + "&stale=true", "1", http.StatusBadRequest, `unknown parameter "stale"`},
		{http.MethodPut, record, full + " ", http.StatusRequestEntityTooLarge, "--max-packet-size, which is 32768 bytes"},
		{http.MethodPatch, record, `{"b":1}`, http.StatusRequestEntityTooLarge, "the merged value is larger"},
		{http.MethodPatch, record, "", http.StatusBadRequest, "not a JSON merge patch"},
		{http.MethodPatch, record, "{b:1}", http.StatusBadRequest, "not a JSON merge patch"},
		{http.MethodPatch, "/v1/record?topic=text", "{}", http.StatusConflict, "value is not JSON"},
		{http.MethodDelete, "/v1/record?topic=a/#", "", http.StatusBadRequest, "cannot hold + or #"},
		{http.MethodPut, "/v1/record?topic=a/+/b", "1", http.StatusBadRequest, "cannot hold + or #"},
		{http.MethodDelete, "/v1/record", "", http.StatusBadRequest, "cannot be empty"},
		{http.MethodPost, "/v1/publish", "1", http.StatusBadRequest, "cannot be empty"},
		{http.MethodPost, "/v1/publish?topic=t&qos=2", "1", http.StatusBadRequest, "qos must be 0 or 1"},
		{http.MethodPost, "/v1/publish?topic=t&retain", "1", http.StatusBadRequest, "retain must be true or false"},
	} {
		expectFailure(t, send(t, n, c.method, c.route, c.body), c.code, c.cause)
	}
	for _, route := range []string{record, "/v1/record?topic="} {
		expectFailure(t, send(t, n, http.MethodPatch, route, "[]", "Content-Type", "application/json-patch+json"), http.StatusUnsupportedMediaType, "merge patch")
	}
	unmeasured := struct{ io.Reader }{strings.NewReader(full + " ")}
	expectFailure(t, finish(t, open(t, n, http.MethodPut, record, unmeasured)), http.StatusRequestEntityTooLarge, "the body is larger") //nolint:bodyclose // finish does
	expectFailure(t, beginRaw(t, n, http.MethodPut, record, 1<<30).answer(t), http.StatusRequestEntityTooLarge, "the body is larger")

	short := beginRaw(t, n, http.MethodPut, record, 10)
	_, err := io.WriteString(short, "12345")
	must(t, err)
	must(t, short.CloseWrite())
	expectFailure(t, short.answer(t), http.StatusBadRequest, "cut short")

	for method, route := range map[string]string{http.MethodPost: "/v1/publish?topic=t", http.MethodPut: record, http.MethodPatch: record, http.MethodDelete: record} {
		expectFailure(t, send(t, n, method, route, "1", "Origin", "https://example.com"), http.StatusForbidden, "another origin")
		expectFailure(t, send(t, n, method, route, "1", "Sec-Fetch-Site", "same-site"), http.StatusForbidden, "another origin")
	}
	if next := decode[api.Receipt](t, send(t, n, http.MethodPut, record, "1", "Origin", "http://"+n.HTTPAddr())); next.Position != last.Position+1 {
		t.Errorf("the log went from position %d to %d", last.Position, next.Position)
	}
}

func TestPublish(t *testing.T) {
	for _, ack := range []node.AckMode{node.AckQuorum, node.AckLocal} {
		t.Run(string(ack), func(t *testing.T) {
			config := newConfig(t, "a")
			config.Ack = ack
			n := start(t, config)
			c := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "c"})
			c.Subscribe(mqtttest.Filter("t"))
			var receipts []api.Receipt
			for i, step := range []struct {
				options string
				qos     byte
			}{{"", 1}, {"&retain=true&qos=1", 1}, {"&retain=false&qos=0", 0}} {
				receipts = append(receipts, decode[api.Receipt](t, send(t, n, http.MethodPost, "/v1/publish?topic=t"+step.options, strconv.Itoa(i))))
				if got := c.Receive(); string(got.Payload) != strconv.Itoa(i) || got.FixedHeader.Qos != step.qos {
					t.Errorf("%q is delivered as %q at QoS %d", step.options, got.Payload, got.FixedHeader.Qos)
				}
			}
			expectRecord(t, n, "1")

			want := api.Receipt{Ack: string(ack)}
			if ack == node.AckQuorum {
				want.Position, want.Token, want.Version = 1, receipts[0].Token, get[api.History](t, n, "/v1/history?topic=t").Messages[0].Version
				expectWords(t, "after the receipt's token", historyOf(t, n, "topic=t&from="+want.Token), "1 2")
			}
			if receipts[0] != want {
				t.Errorf("got %+v, want %+v", receipts[0], want)
			}
		})
	}
}

// The device never pauses for a commit, so a write that expects a value would never hold.
func TestPutGetsPastADeviceThatKeepsPublishingTheValue(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	device := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "device"})
	var (
		stop       atomic.Bool
		publishing errgroup.Group
	)
	publishing.Go(func() (err error) {
		for err == nil && !stop.Load() {
			err = device.Stream(1000, 100, func(int) packets.Packet { return mqtttest.Retained("hot", "reading") })
		}
		return err
	})
	eventually.Check(t, func() error { return hasStatus(request(t, n, http.MethodGet, "/v1/record?topic=hot"), http.StatusOK) })
	for range 3 {
		send(t, n, http.MethodPut, "/v1/record?topic=hot", strings.Repeat("x", 2*limits.MiB)).ok(t)
	}
	stop.Store(true)
	must(t, publishing.Wait())
}
