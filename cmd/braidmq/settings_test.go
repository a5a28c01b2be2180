package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"github.com/braidmq/braidmq/node"
)

func configFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "braidmq.yaml")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// parse returns what serve would start a node with, defaults aside.
func parse(t *testing.T, args ...string) (config node.Config) {
	t.Helper()
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	defineFlags(flags, &config, new(slog.Level))
	must(t, flags.Parse(args))
	must(t, fillFlags(flags))
	return config
}

// stopAtFirstLine ends a serve command as soon as it logs that it is listening.
type stopAtFirstLine struct {
	strings.Builder
	stop context.CancelFunc
}

func (w *stopAtFirstLine) Write(line []byte) (int, error) {
	w.stop()
	return w.Builder.Write(line)
}

func TestFlagBeatsEnvironmentBeatsFile(t *testing.T) {
	for _, c := range []struct {
		want, variable string
		flags          []string
	}{
		{want: "file"},
		{want: "environment", variable: "environment"},
		{want: "flag", variable: "environment", flags: []string{"--node-id", "flag"}},
		{want: "flag", flags: []string{"--node-id", "flag"}},
	} {
		t.Setenv("BRAIDMQ_NODE_ID", c.variable)
		t.Setenv("BRAIDMQ_CONFIG", configFile(t, "node-id: file\nack: local\n"))
		ctx, stop := context.WithCancel(t.Context())
		log := &stopAtFirstLine{stop: stop}
		status := run(ctx, serveArgs(t.TempDir(), c.flags...), nil, log, log)
		if got := log.String(); status != 0 || !strings.Contains(got, "node="+c.want+" ") || !strings.Contains(got, "ack=local") {
			t.Errorf("want node %s and the file's ack, got status %d and:\n%s", c.want, status, got)
		}
	}
}

func TestAStrongerListReplacesAWeakerOne(t *testing.T) {
	path := configFile(t, "join: [file:1, file:2]")
	t.Setenv("BRAIDMQ_JOIN", " env:1, env:2,\r")
	if diff := cmp.Diff([]string{"env:1", "env:2"}, parse(t, "--config", path).Join); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{"flag:1", "flag:2"}, parse(t, "--config", path, "--join", "flag:1", "--join", "flag:2").Join); diff != "" {
		t.Error(diff)
	}
}

const cleanFile = `# One of three, in Zürich
node-id: 007
data: /srv/données
mqtt: 127.0.0.1:21883
http: 127.0.0.1:28080
cluster: 127.0.0.1:27883
advertise: a:27883
join:
  - a:27883
  - b:27883
expect: 3
ack: local
max-packet-size: 1 MiB
`

func TestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	want := node.Config{
		NodeID: "007", DataDir: "/srv/données", MQTT: "127.0.0.1:21883", HTTP: "127.0.0.1:28080", Cluster: "127.0.0.1:27883",
		Advertise: "a:27883", Join: []string{"a:27883", "b:27883"}, Expect: 3, Ack: node.AckLocal, MaxPacketSize: 1 << 20,
	}
	windows := "\ufeff" + strings.ReplaceAll(cleanFile, "\n", "\r\n")
	wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(windows)))
	must(t, err)
	for name, text := range map[string]string{
		"clean":            cleanFile,
		"BOM and CRLF":     windows,
		"UTF-16":           string(wide),
		"blank lines":      "\n" + strings.ReplaceAll(cleanFile, "\n", "\n  \n\n"),
		"stray spaces":     strings.NewReplacer(": ", " :   ", "\n", "  \n").Replace(cleanFile),
		"indented":         "  " + strings.ReplaceAll(cleanFile, "\n", "\n  "),
		"no last newline":  strings.TrimSpace(cleanFile),
		"document markers": "---\n" + cleanFile + "---\n",
		"list as a flag":   strings.Replace(cleanFile, "\n  - a:27883\n  - b:27883", " a:27883, b:27883", 1),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, parse(t, "--config", configFile(t, text))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestFileWithoutValuesChangesNothing(t *testing.T) {
	for _, text := range []string{"", "# ack: local\n", "ack:\njoin: []\n"} {
		if diff := cmp.Diff(node.Config{}, parse(t, "--config", configFile(t, text))); diff != "" {
			t.Errorf("%q: %s", text, diff)
		}
	}
}

func TestBadFileIsRefusedWithItsLine(t *testing.T) {
	for i, c := range []struct{ text, line, reason string }{
		{"ack: local\nnode_id: a\n", "line 2", `unknown key "node_id"`},
		{"config: other.yaml\n", "line 1", `unknown key "config"`},
		{"ack: local\n\nack: quorum\n", "line 3", `key "ack" is given twice`},
		{"ack: local\n---\nakc: quorum\n", "line 3", `unknown key "akc"`},
		{"ack = local\n", "line 1", "key: value"},
		{"node-id:\u00a0a\nack: local\n", "line 2", "non-breaking space"},
		{"join:\n\t- a:1\n", "line 2", "a tab"},
		{"node-id: [a, b]\n", "line 1", `key "node-id" takes plain text`},
		{"max-packet-size: 1,5MiB\n", "line 1", "want a size"},
		{"retention-size: 9EiB\n", "line 1", "too large"},
		{"retention-size: 0\n", "line 1", "want a size"},
		{"origin-log-size: 0\n", "line 1", "want a size"},
		{"origin-log-size: -1GiB\n", "line 1", "want a size"},
		{"origin-log-size: 9EiB\n", "line 1", "too large"},
		{"retention-age: 72\n", "line 1", "such as 72h"},
		{"retention-age: 0s\n", "line 1", "such as 72h"},
		{"expect: 2.5\n", "line 1", "want a whole number"},
		{"data: ~/braidmq\n", "line 1", "give the full path"},
		{strings.Repeat("#", maxConfigBytes+1), "", "over the limit"},
	} {
		t.Run(fmt.Sprint(i, " ", c.reason), func(t *testing.T) {
			t.Chdir(t.TempDir())
			path := configFile(t, c.text)
			braidmq(t, "serve", "--config", path, "--mqtt", anyPort, "--http", anyPort, "--cluster", anyPort).expectOneLine(t, path, c.line, c.reason)
		})
	}
}

func TestRetentionSettings(t *testing.T) {
	if got := node.Defaults(); got.RetentionAge != 72*time.Hour || got.RetentionSize != 10<<30 {
		t.Errorf("the defaults are %s and %d bytes", got.RetentionAge, got.RetentionSize)
	}
	got := parse(t, "--config", configFile(t, "retention-age: 1h30m \r\nretention-size: 2 TiB\r\n"))
	if got.RetentionAge != 90*time.Minute || got.RetentionSize != 2<<40 {
		t.Errorf("got %s and %d bytes", got.RetentionAge, got.RetentionSize)
	}
	braidmq(t, serveArgs(t.TempDir(), "--max-packet-size", "4GiB")...).expectOneLine(t, "--max-packet-size must be between")
}

func TestOriginLogSize(t *testing.T) {
	path := configFile(t, "origin-log-size: 8 GiB \r\n")
	expect := func(want int64, args ...string) {
		t.Helper()
		if got := parse(t, append(args, "--config", path)...).OriginLogSize; got != want {
			t.Errorf("got %d bytes, want %d", got, want)
		}
	}
	expect(8 << 30)
	t.Setenv("BRAIDMQ_ORIGIN_LOG_SIZE", "64MiB")
	expect(64 << 20)
	expect(1<<20, "--origin-log-size", "1048576")

	braidmq(t, serveArgs(t.TempDir(), "--origin-log-size", "1MB")...).expectOneLine(t, "--origin-log-size must be at least 1MiB, not 1000000 bytes")
	t.Setenv("BRAIDMQ_ORIGIN_LOG_SIZE", "unlimited")
	braidmq(t, serveArgs(t.TempDir())...).expectOneLine(t, "BRAIDMQ_ORIGIN_LOG_SIZE", "want a size")
}

func TestMissingFileIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing.yaml")
	braidmq(t, serveArgs(t.TempDir(), "--config", path)...).expectOneLine(t, path, "no such file")
}

func TestBadVariableIsNamed(t *testing.T) {
	t.Setenv("BRAIDMQ_MAX_PACKET_SIZE", "large")
	braidmq(t, serveArgs(t.TempDir())...).expectOneLine(t, "BRAIDMQ_MAX_PACKET_SIZE", "want a size")
}
