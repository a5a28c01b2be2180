package main

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/node"
)

// objects decodes the lines of sub --json.
func (o commandResult) objects(t *testing.T) (all []map[string]any) {
	t.Helper()
	o.expect(t, o.stdout)
	for line := range strings.Lines(o.stdout) {
		var object map[string]any
		must(t, json.Unmarshal([]byte(line), &object))
		all = append(all, object)
	}
	return all
}

func TestSubStartsWhereItIsTold(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	b.pub(t, "t/a", "a1", "a2", "a3").expect(t, "")
	b.pub(t, "other", "o1").expect(t, "")
	b.pub(t, "t/b", "b1", "--retain").expect(t, "")
	for _, from := range []string{"earliest", "10m", "2001-02-03T04:05:06+07:00"} {
		b.sub(t, "t/#", "--from", from, "--count", "4").expect(t, "a1\na2\na3\nb1\n")
	}
	b.sub(t, "t/a", "+/a", "other", "--from", "earliest", "--count", "4").expect(t, "a1\na2\na3\no1\n")
	b.sub(t, "t/#", "--last", "2", "--count", "3").expect(t, "a2\na3\nb1\n")
	b.sub(t, "t/#", "--count", "1").expect(t, "b1\n")
	token := b.sub(t, "t/#", "--from", "earliest", "--count", "1", "--json").objects(t)[0]["token"].(string)
	b.sub(t, "t/#", "--from", token, "--count", "3").expect(t, "a2\na3\nb1\n")
	b.sub(t, "t/#", "--from", "yesterday").expectOneLine(t, `"yesterday"`, "RFC 3339")
}

func TestSubGoesOnLiveUntilItIsInterrupted(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	b.pub(t, "t", "old").expect(t, "")
	sub := startCommand(t, b.commandLine("sub", "t", "--last", "1", "--session", "s")...)
	sub.stdout.await(t, "old\n")
	b.pub(t, "t", "new").expect(t, "")
	sub.stdout.await(t, "new\n")
	sub.interrupt().expect(t, "old\nnew\n")

	b.pub(t, "t", "next").expect(t, "")
	b.sub(t, "t", "--session", "s", "--count", "1").expect(t, "next\n")
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestSessionKeepsWhatWasNotPrinted(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	b.pub(t, "t", "1", "2", "3", "4").expect(t, "")
	b.sub(t, "t", "--session", "s", "--from", "earliest", "--count", "1").expect(t, "1\n")

	var stderr strings.Builder
	status := run(testContext(t), b.commandLine("sub", "t", "--session", "s"), nil, fullDisk{}, &stderr)
	commandResult{status: status, stderr: stderr.String()}.expectOneLine(t, "print: no space left")
	b.sub(t, "t", "--session", "s", "--from", "yesterday").expectOneLine(t, "yesterday")
	b.sub(t, "other", "--session", "s").expectOneLine(t, `also reads "t"`)

	b.sub(t, "t", "--session", "s", "--count", "3").expect(t, "2\n3\n4\n")
}

func TestFromAndLastMoveAPlaceOnlyWithReset(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	for name, place := range map[string][]string{"session": {"--session", "s"}, "file": {"--token-file", writeFile(t, "")}} {
		t.Run(name, func(t *testing.T) {
			next := func(want string, flags ...string) {
				t.Helper()
				b.sub(t, slices.Concat([]string{name, "--count", "1"}, place, flags)...).expect(t, want+"\n")
			}
			b.pub(t, name, "1", "2").expect(t, "")
			next("2", "--last", "1")
			b.pub(t, name, "3", "4", "5", "6", "7").expect(t, "")
			next("3", "--last", "1")
			next("4", "--from", "0s")
			next("5", "--from", "earliest")
			next("7", "--last", "1", "--reset")
			next("1", "--from", "earliest", "--reset")
			b.sub(t, slices.Concat([]string{name, "--from", "yesterday", "--reset"}, place)...).expectOneLine(t, "yesterday")
			next("2")
			b.pub(t, name, "retained", "--retain").expect(t, "")
			next("retained", "--reset")
		})
	}
}

func TestGroupSharesMessagesAndKeepsItsBacklog(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	members := []*background{startCommand(t, b.commandLine("sub", "jobs", "--group", "g")...), startCommand(t, b.commandLine("sub", "jobs", "--group", "g")...)}
	// A group is owed only the messages published after it is created. A member's first output proves that it has joined.
	await(t, "both members to get work", func() bool {
		b.pubLines(t, strings.Repeat("probe\n", 128), "jobs").expect(t, "")
		return members[0].stdout.String() != "" && members[1].stdout.String() != ""
	})
	var jobs []string
	for i := range 600 {
		jobs = append(jobs, strconv.Itoa(1000+i))
	}
	printed := func(text string) []string {
		return slices.Sorted(slices.Values(strings.Fields(strings.ReplaceAll(text, "probe", ""))))
	}
	both := func() string { return members[0].stdout.String() + members[1].stdout.String() }
	b.pubLines(t, strings.Join(jobs, "\n"), "jobs").expect(t, "")
	await(t, "all jobs", func() bool { return len(printed(both())) >= len(jobs) })
	for _, member := range members {
		o := member.interrupt()
		o.expect(t, o.stdout)
	}
	if diff := cmp.Diff(jobs, printed(both())); diff != "" {
		t.Fatal(diff)
	}

	b.pub(t, "jobs", "x", "y", "z").expect(t, "")
	later := b.sub(t, "jobs", "--group", "g", "--count", "1").stdout + b.sub(t, "jobs", "--group", "g", "--count", "2").stdout
	if got := printed(later); !slices.Equal(got, []string{"x", "y", "z"}) {
		t.Errorf("two later members printed %q", later)
	}
}

func TestSubPrintsJSON(t *testing.T) {
	t.Parallel()
	const text = "<é>\n\x00\x1b[2J\"\u2028"
	b := startBroker(t, node.Config{})
	b.pub(t, "t", text, "\xFF\x00", "").expect(t, "")
	b.pub(t, "t", "{}", "--producer", "p", "--first-seq", "70", "--retain", "--expiry", "1h", "--content-type", "application/json",
		"--property", "k=a=b,c", "--property", "k=").expect(t, "70\n")

	got := b.sub(t, "t", "--from", "earliest", "--count", "4", "--json").objects(t)
	if left, _ := got[3]["expiry_seconds"].(float64); left <= 0 || left > 3600 {
		t.Errorf("%v seconds are left of an hour", left)
	}
	want := []map[string]any{
		{"payload": text, "seq": 1.0, "retain": false},
		{"payload_base64": "/wA=", "seq": 2.0, "retain": false},
		{"payload": "", "seq": 3.0, "retain": false},
		{
			"payload": "{}", "seq": 70.0, "retain": true, "expiry_seconds": got[3]["expiry_seconds"], "content_type": "application/json",
			"properties": []any{[]any{"k", "a=b,c"}, []any{"k", ""}},
		},
	}
	for i, object := range want {
		object["topic"], object["late"], object["replay"] = "t", false, true
		for _, key := range []string{"token", "version", "origin"} {
			if object[key] = got[i][key]; object[key] == "" {
				t.Errorf("message %d has no %s", i, key)
			}
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTopicCannotForgeALineOrDriveTheTerminal(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	b.pub(t, "t/café", "\x1b[1m\xFF").expect(t, "")
	b.pub(t, "t/a\nt/b \x1b[2J\u202e", "m").expect(t, "")
	// A pipe gets the payload as it is.
	b.sub(t, "t/#", "--from", "earliest", "--count", "2", "--verbose").expect(t, "t/café \x1b[1m\xFF\n"+`"t/a\nt/b \x1b[2J\u202e" m`+"\n")
}

func TestTerminalGetsPayloadsWithControlCharactersInQuotes(t *testing.T) {
	var (
		screen strings.Builder
		o      messagePrinter
	)
	o.open(&screen)
	o.terminal = true
	for _, payload := range []string{"a\tcafé", "\x1b[2J", "\xFF"} {
		must(t, o.print([]*client.Delivery{{Message: client.Message{Payload: []byte(payload)}}}))
	}
	if want := "a\tcafé\n" + `"\x1b[2J"` + "\n" + `"\xff"` + "\n"; screen.String() != want {
		t.Errorf("got %q, want %q", screen.String(), want)
	}
}
