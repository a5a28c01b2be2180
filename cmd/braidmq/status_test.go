package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestStatusAsJSONAndText(t *testing.T) {
	n := start(t, "a", t.TempDir())
	mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "c"}).Publish(mqtttest.Message("t", "1"), mqtttest.Message("t", "2"))

	o := braidmq(t, "status", "--http", n.HTTPAddr(), "--json")
	var s api.Status
	must(t, json.Unmarshal([]byte(o.stdout), &s))
	if o.status != 0 || o.stderr != "" || s.Node != "a" || s.Leader != "a" || s.Position != 2 || len(s.Members) != 1 {
		t.Errorf("got %+v", o)
	}

	want := commandResult{stdout: fmt.Sprintf(`node         a
ready        yes
leader       a
cluster      %s
ack          quorum
position     2
connections  1
sessions     1
rules level  2
unshipped    0
log          %d B, kept up to 10 GiB or 72h0m0s

MEMBER  %-*s  VOTER  ALIVE
a       %s  yes    yes
`, s.Generation, s.Retention.LogBytes, len(n.ClusterAddr()), "ADDRESS", n.ClusterAddr())}
	if diff := cmp.Diff(want, braidmq(t, "status", "--http", n.HTTPAddr()), cmp.AllowUnexported(commandResult{})); diff != "" {
		t.Error(diff)
	}
}

func TestStatusNamesTheMembersThatHoldTheRulesLevelBack(t *testing.T) {
	var got strings.Builder
	printRules(&got, api.Rules{Level: 1, Supported: 2, HeldBy: []string{"b", "c"}})
	if want := "rules level\t1; rises to 2 once these run a newer release and answer: b, c\n"; got.String() != want {
		t.Errorf("got %q, want %q", got.String(), want)
	}
}

func TestStatusShowsWhatRetentionHasDone(t *testing.T) {
	var got strings.Builder
	printStatus(&got, api.Status{Retention: api.Retention{
		AgeSeconds: 90, SizeBytes: 64 << 20, LogBytes: 60 << 20,
		FloorPosition: 7, FloorTime: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC),
		CarriedOwedBytes: 2048, CarriedValueBytes: 100, Lost: 3, HoldingTombstones: []string{"b", "c"},
	}})
	const want = `log          60 MiB, kept up to 64 MiB or 1m30s
floor        position 7, 2030-01-02T03:04:05Z
carried      2.0 KiB owed, 100 B of retained values
lost         3 owed to sessions and groups
tombstones   kept for b, c
`
	if !strings.HasSuffix(got.String(), want) {
		t.Errorf("got\n%swant it to end with\n%s", &got, want)
	}
}

func TestStatusShowsAnIslandAndItsBacklog(t *testing.T) {
	for want, s := range map[string]api.Status{
		"island       no\nunshipped    2\n": {OriginLog: api.OriginLog{Unshipped: 2, OldestSeconds: 0.9, LimitBytes: 4 << 30}},
		`island       yes
unshipped    1000000, the oldest for 6h0m1s
origin log   96 MiB of 4.0 GiB
gaps         3 entries; see braidmq origin list
`: {Island: true, OriginLog: api.OriginLog{Unshipped: 1_000_000, OldestSeconds: 21601.5, Bytes: 96 << 20, LimitBytes: 4 << 30, Lost: 3}},
	} {
		var got strings.Builder
		s.Ack = string(node.AckLocal)
		printStatus(&got, s)
		if !strings.Contains(got.String(), "sessions     0\n"+want+"log ") {
			t.Errorf("got\n%swant it to have\n%s", &got, want)
		}
	}
}

func TestStatusTakesTheAddressAsPeopleGiveIt(t *testing.T) {
	addr := start(t, "a", t.TempDir()).HTTPAddr()
	_, port, err := net.SplitHostPort(addr)
	must(t, err)
	for _, spelling := range []string{addr, "http://" + addr + "/", ":" + port, "0.0.0.0:" + port, "[::]:" + port} {
		if o := braidmq(t, "status", "--http", spelling); o.status != 0 {
			t.Errorf("--http %s: %+v", spelling, o)
		}
	}
	braidmq(t, "status", "--http", port).expectOneLine(t, "want host:port")

	t.Setenv("BRAIDMQ_HTTP", addr)
	if o := braidmq(t, "status"); o.status != 0 {
		t.Errorf("BRAIDMQ_HTTP: %+v", o)
	}
}

func TestStatusOfANodeThatIsNotReady(t *testing.T) {
	n := launch(t, node.Config{NodeID: "a", DataDir: t.TempDir(), Join: []string{holdPort(t)}, Expect: 2})
	for flag, want := range map[string]string{
		"--json=false": "ready        no\nleader       none\ncluster      none yet\n",
		"--json":       `"ready":false`,
	} {
		o := braidmq(t, "status", "--http", n.HTTPAddr(), flag)
		o.expectOneLine(t, "not ready", "not yet joined")
		if !strings.Contains(o.stdout, want) {
			t.Errorf("%q lacks %q", o.stdout, want)
		}
	}
}

func TestStatusOfANodeThatIsDown(t *testing.T) {
	n := start(t, "a", t.TempDir())
	must(t, n.Close())
	o := braidmq(t, "status", "--http", n.HTTPAddr(), "--json")
	o.expectOneLine(t, n.HTTPAddr(), "is a node running")
	if o.stdout != "" {
		t.Errorf("printed %q", o.stdout)
	}
}

// The default HTTP port is one that many other programs use.
func TestStatusOfAnotherProgram(t *testing.T) {
	for _, c := range []struct {
		code       int
		body, want string
	}{
		{http.StatusNotFound, "<html>", "status 404"},
		{http.StatusOK, "<html>", "not BraidMQ's"},
		{http.StatusOK, `{"status":"ok"}`, "not BraidMQ's"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.code)
			_, _ = io.WriteString(w, c.body)
		}))
		t.Cleanup(server.Close)
		braidmq(t, "status", "--http", server.URL).expectOneLine(t, "is a node running", c.want)
	}
}
