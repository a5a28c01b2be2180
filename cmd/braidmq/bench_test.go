package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/bench"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestBenchWithCredentials(t *testing.T) {
	cert, key := certificateFiles(t, mqtttest.NewCertificate(t))
	b := startBroker(t, node.Config{
		MQTTS: anyPort, TLSCertFile: cert, TLSKeyFile: key, PasswordFile: writeFile(t, mqtttest.PasswordLine(t, "ann", "secret")),
		ACLFile: writeFile(t, "user ann\ntopic load/#\ntopic read deaf/#"),
	})
	run := func(line string) commandResult {
		return braidmq(t, append(strings.Fields("bench -q --clients 2 --count 10 -u ann "+line), "--mqtt", b.MQTTSAddr(), "--tls-ca-file", cert)...)
	}

	o := run("fan-out connect -P secret --topic load --json")
	var fanOut, connect bench.Result
	lines := json.NewDecoder(strings.NewReader(o.stdout))
	must(t, lines.Decode(&fanOut))
	must(t, lines.Decode(&connect))
	if o.status != 0 || o.stderr != "" || fanOut.Workload != bench.FanOut || fanOut.Delivered != 20 || connect.Connected != 2 {
		t.Errorf("got %+v", o)
	}

	// MQTT 3.1.1 cannot refuse a publish, so one that the rules forbid is acknowledged and dropped.
	o = run("pairs -P secret --topic deaf --patience 500ms")
	o.expectOneLine(t, "pairs: the broker lost 10 of")
	if !strings.Contains(o.stdout, "10 lost, 0 repeated, 0 reordered") {
		t.Errorf("got %+v", o)
	}

	run("pairs -P secret --topic deaf --mqtt5").expectOneLine(t, "refuses a message, with code 0x87")
	run("pairs -P wrong --mqtt5").expectOneLine(t, "password is wrong")
	run("pairs -P wrong").expectOneLine(t, b.MQTTSAddr(), "password is wrong")
}

func TestBenchRefusesBadFlagsBeforeItRunsAnything(t *testing.T) {
	nobody := holdPort(t)
	for line, want := range map[string]string{
		"fan-in fanout":                "choose from fan-in, pairs",
		"--qos 3":                      "the QoS must be 0, 1 or 2",
		"--size 15":                    "from 16 bytes",
		"--topics 99":                  "fan-in: the topics must number from 100",
		"--properties 1 --mqtt5=false": "properties need MQTT 5",
		"pause --qos 2":                "only at QoS 1",
		"--window 20000":               "the window must be from 1",
		"--clients 0":                  "want a whole number from 1",
		"--duration 5":                 "want a duration",
		"--topic a/#":                  `topic "a/#"`,
		"fan-in backlog --qos 0":       "backlog: it needs QoS 1",
		"pause --window 2":             "pause: to time each acknowledgement",
	} {
		braidmq(t, strings.Fields("bench --mqtt "+nobody+" "+line)...).expectOneLine(t, want)
	}
}

func TestBenchFlagsChangeTheDefaultsThatDependOnThem(t *testing.T) {
	for _, c := range []struct {
		workload bench.Workload
		flags    string
		given    bench.Spec
		duration time.Duration
		ahead    int
	}{
		{bench.FanIn, "", bench.Spec{}, 5 * time.Second, 512},
		{bench.FanIn, "count", bench.Spec{Count: 9}, 0, 512},
		{bench.FanIn, "count duration", bench.Spec{Count: 9, Duration: time.Hour}, time.Hour, 512},
		{bench.Connect, "count", bench.Spec{Count: 9}, 10 * time.Second, 0},
		{bench.FanIn, "window", bench.Spec{Window: 1000}, 5 * time.Second, 4000},
		{bench.FanIn, "rate", bench.Spec{Rate: 9}, 5 * time.Second, 0},
		{bench.FanIn, "rate ahead", bench.Spec{Rate: 9, Ahead: 3}, 5 * time.Second, 3},
		{bench.Latency, "rate qos", bench.Spec{}, 5 * time.Second, 1024},
		{bench.Backlog, "ahead", bench.Spec{Ahead: 3}, 30 * time.Second, 0},
	} {
		b := benchOptions{given: c.given}
		got := b.spec(func(flag string) bool { return strings.Contains(c.flags, flag) }, c.workload)
		if got.Duration != c.duration || got.Ahead != c.ahead {
			t.Errorf("%s with %q: got %s and %d ahead, want %s and %d", c.workload, c.flags, got.Duration, got.Ahead, c.duration, c.ahead)
		}
	}
}

func TestBenchClientsScaleTheSuitesShapes(t *testing.T) {
	b := benchOptions{given: bench.Spec{Clients: 1000, Rate: 7}}
	if s := b.spec(func(flag string) bool { return flag == "clients" }, bench.SuiteGroup); s.Rate != 1000 || s.Members != 10 || !s.Clean || !s.MQTT5 {
		t.Errorf("got %+v", s)
	}
	if s := b.spec(func(flag string) bool { return flag == "clients" || flag == "rate" }, bench.SuitePairs); s.Rate != 7 {
		t.Errorf("got %+v", s)
	}
}

func TestBenchProgressGivesTotalsAndTheLastSecond(t *testing.T) {
	var text strings.Builder
	say := benchProgress(&text, bench.FanIn)
	say(bench.Progress{Phase: bench.Publishing, Published: 1500, Delivered: 1000})
	say(bench.Progress{Phase: bench.Draining, Published: 2000, Delivered: 1900})
	if want := "\nfan-in: draining: 2,000 published (+500), 1,900 delivered (+900)\n"; !strings.HasSuffix(text.String(), want) {
		t.Errorf("got %q, want it to end in %q", text.String(), want)
	}
}
