package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// runAPICommand runs a command of two words against the node's HTTP API.
func (b broker) runAPICommand(t *testing.T, command string, args ...string) commandResult {
	return braidmq(t, append(append(strings.Fields(command), "--http", b.HTTPAddr()), args...)...)
}

// expectLike checks for a success whose whole output is want, in which * stands for a word.
func (o commandResult) expectLike(t *testing.T, want string) {
	t.Helper()
	if o.status != 0 || !regexp.MustCompile("^"+strings.ReplaceAll(regexp.QuoteMeta(want), `\*`, `\S+`)+"$").MatchString(o.stdout) {
		t.Errorf("got status %d, %q and\n%swant\n%s", o.status, o.stderr, o.stdout, want)
	}
}

func TestSessionListShowAndDelete(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{NodeID: "a"})
	const odd = "-a b\t\x1b[2J\u009b\u202e"
	device := mqtttest.Connect(t, b.MQTTAddr(), mqtttest.Options{ID: odd, Version: 5, Will: new(mqtttest.Message("gone\x1b", "x"))})
	sleeper := mqtttest.Connect(t, b.MQTTAddr(), mqtttest.Options{ID: "sleeper", Persistent: true})
	sleeper.Subscribe(mqtttest.Filter("orders/#"))
	sleeper.Disconnect()
	await(t, "the disconnect", func() bool { return b.runAPICommand(t, "session list", "--offline").stdout != "" })
	device.Publish(mqtttest.Message("orders/1", "x"))

	const header = "STATE      NODE      SINCE                 LAST LEFT         LOST  CLIENT\n"
	const oddRow = `connected  a         *  -                 0     "-a b\t\x1b[2J\u009b\u202e"` + "\n"
	const sleeperRow = "offline    a         *  disconnected      0     sleeper\n"
	b.runAPICommand(t, "session list").expectLike(t, header+oddRow+sleeperRow)
	b.runAPICommand(t, "session list", "--connected").expectLike(t, header+oddRow)
	b.runAPICommand(t, "session list", "--prefix", "sl").expectLike(t, header+sleeperRow)
	b.runAPICommand(t, "session show", "sleeper").expectLike(t, `client     sleeper
state      offline since *, last on node a
last left  disconnected: it sent DISCONNECT
born       *
expires    never
cursor     0
in flight  0
owed       1

QOS  START  FILTER
1    0      orders/#
`)
	b.runAPICommand(t, "session show", "--", odd).expectLike(t, `client   "-a b\t\x1b[2J\u009b\u202e"
state    connected since *, on node a
born     *
expires  with its connection
owed     not recorded, since the session cannot be resumed
will     "gone\x1b"
`)
	var s api.SessionSummary
	line := b.runAPICommand(t, "session list", "--connected", "--json").stdout
	if must(t, json.Unmarshal([]byte(line), &s)); s.Client != odd || strings.ContainsAny(line, "\x1b\u009b\u202e") {
		t.Errorf("got %q", line)
	}

	b.runAPICommand(t, "session delete", "sleeper", "--born", "").expectOneLine(t, "nothing was deleted")
	b.runAPICommand(t, "session delete", "--born", s.Born, "--", odd).expectLike(t, `deleted the session of "-a b\t\x1b[2J\u009b\u202e", which was connected since *, on node a`+"\n")
	device.ExpectEnd(packets.ErrAdministrativeAction.Code)
	b.runAPICommand(t, "session delete", "--", odd).expectOneLine(t, `"-a b\t\x1b[2J\u009b\u202e" has no session`)
	b.runAPICommand(t, "session show", "two  spaces").expectOneLine(t, `"two  spaces" has no session`)
}

func TestSessionListGoesThroughEveryPage(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	const count = 9 // of which a page has room for five
	for i := range count {
		mqtttest.Connect(t, b.MQTTAddr(), mqtttest.Options{ID: fmt.Sprint(i, strings.Repeat("é", 30_000))})
	}
	if o := b.runAPICommand(t, "session list"); o.status != 0 || strings.Count(o.stdout, "\n") != 1+count || strings.Count(o.stdout, "CLIENT") != 1 {
		t.Errorf("got status %d, %q and %d lines", o.status, o.stderr, strings.Count(o.stdout, "\n"))
	}
}

func TestOperatorsMistakes(t *testing.T) {
	t.Parallel()
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"status":"ok"}`) }))
	t.Cleanup(other.Close)
	guarded := startBroker(t, node.Config{AdminTokenFile: writeFile(t, strings.Repeat("token", 8))})
	for _, command := range []string{"origin list", "origin seal a/1", "session list", "session show c", "session delete c"} {
		braidmq(t, append(strings.Fields(command), "--http", other.URL)...).expectOneLine(t, "not BraidMQ's")
		guarded.runAPICommand(t, command).expectOneLine(t, "--admin-token-file")
	}
	for command, want := range map[string]string{
		"session show":                       "no CLIENT is given",
		"session delete a b":                 `unexpected argument "b"`,
		"origin seal":                        "no ORIGIN is given",
		"session list --connected --offline": "cannot go with",
	} {
		guarded.runAPICommand(t, command).expectOneLine(t, want)
	}
	braidmq(t, "session", "remove", "c").expectOneLine(t, `"remove"`, "braidmq session --help")
}
