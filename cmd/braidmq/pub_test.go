package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/node"
)

func TestPubSendsArgumentsAndFilesUnchanged(t *testing.T) {
	t.Parallel()
	const content = "\uFEFF two\r\n\nlines\x00\xFF\n"
	b := startBroker(t, node.Config{})
	b.pubLines(t, "not read", "arguments", " one ", "", "two\nlines", "--", "-18").expect(t, "")
	b.expectLogged(t, "arguments", " one ", "", "two\nlines", "-18")

	b.pubLines(t, "not read", "files", "--file", writeFile(t, content)).expect(t, "")
	b.pubLines(t, "not read", "files", "--file", writeFile(t, "")).expect(t, "")
	b.pubLines(t, content, "files", "--file", "-").expect(t, "")
	b.expectLogged(t, "files", content, "", content)
}

func TestPubSplitsLines(t *testing.T) {
	t.Parallel()
	b, long := startBroker(t, node.Config{}), strings.Repeat("x", 200_000)
	for name, c := range map[string]struct {
		stdin        string
		plain, exact []string
	}{
		"nothing":          {"", nil, nil},
		"no final newline": {"a\nb", []string{"a", "b"}, []string{"a", "b"}},
		"CRLF":             {"a\r\nb\r\n", []string{"a", "b"}, []string{"a\r", "b\r"}},
		"joined BOM files": {"\uFEFFa\n\uFEFFb\n", []string{"a", "b"}, []string{"\uFEFFa", "\uFEFFb"}},
		"blank lines":      {"\na\n \r\n\n", []string{"a"}, []string{"", "a", " \r", ""}},
		"spaces":           {" a  b\t\n", []string{" a  b\t"}, []string{" a  b\t"}},
		"spaces and CRLF":  {" a \r\n\r\n\rb\r\r\n", []string{" a ", "\rb\r"}, []string{" a \r", "\r", "\rb\r\r"}},
		"Latin-1":          {"caf\xE9\n", []string{"caf\xE9"}, []string{"caf\xE9"}},
		"a long line":      {"a\n" + long + "\nb\n", []string{"a", long, "b"}, []string{"a", long, "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			b.pubLines(t, c.stdin, name).expect(t, "")
			b.expectLogged(t, name, c.plain...)
			b.pubLines(t, c.stdin, name+"/exact", "--exact").expect(t, "")
			b.expectLogged(t, name+"/exact", c.exact...)
		})
	}
	for _, utf16 := range []string{"\xFF\xFEa\x00\n\x00", "\xFE\xFF\x00a\x00\n"} {
		b.pubLines(t, utf16, "wide").expectOneLine(t, "line 1", "UTF-16", "nothing is published")
	}
	b.pubLines(t, "\xFF\xFEa\x00", "wide", "--exact").expect(t, "")
	b.expectLogged(t, "wide", "\xFF\xFEa\x00")
}

func TestPubNumbersOnFromTheProducersLast(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	b.pub(t, "a", "--producer", "p").expect(t, "0\n")
	b.pub(t, "a", "--producer", "p", "x", "y").expect(t, "2\n")
	b.pub(t, "a", "--producer", "p", "x").expect(t, "3\n")
	b.pub(t, "a", "--producer", "p").expect(t, "3\n")
	b.pub(t, "a", "--producer", "other", "z").expect(t, "1\n")
	b.expectLogged(t, "a", "x", "y", "x", "z")
}

func TestPubWithFirstSeqIsSafeToRunAgain(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	for _, run := range []struct{ first, stdin, stdout, passed string }{
		{"010", "a\n\nb\n", "11\n", ""},
		{"10", "a\nb\n", "11\n", "2 of 2 messages"},
		{"10", "a\nb\nc\n", "12\n", "2 of 3 messages"},
		{"10", "a\n", "12\n", "1 of 1 message,"},
		{"13", "d\n", "13\n", ""},
	} {
		o := b.pubLines(t, run.stdin, "t", "--producer", "p", "--first-seq", run.first)
		if run.passed == "" {
			o.expect(t, run.stdout)
		} else if o.status != 0 || o.stdout != run.stdout || !strings.Contains(o.stderr, "passed over "+run.passed) {
			t.Errorf("%+v: got %+v", run, o)
		}
	}
	b.expectLogged(t, "t", "a", "b", "c", "d")
}

func TestPubStopsAtWhatIsTooLarge(t *testing.T) {
	t.Parallel()
	b, large := startBroker(t, node.Config{MaxPacketSize: 4096}), strings.Repeat("x", 4096)
	b.pubLines(t, "a\n\nb\n"+large+"\nc\n", "t").expectOneLine(t, "line 4:", "limit is 4096", "only the first 2 messages are published")
	b.pub(t, "t", "d", large, "e").expectOneLine(t, "message 2:", "only the first message is published")
	file := writeFile(t, large)
	b.pub(t, "t", "--file", file).expectOneLine(t, file, "nothing is published")
	b.expectLogged(t, "t", "a", "b", "d")
}

// typeLine returns once the line is logged, so pub has not waited for more input.
func (b broker) typeLine(t *testing.T, pub *background, topic, line string) {
	t.Helper()
	before := len(b.logged(t, topic))
	fmt.Fprintln(pub.stdin, line)
	await(t, "the line to be logged", func() bool { return len(b.logged(t, topic)) > before })
}

func TestInterruptedPubSaysHowFarItGot(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	pub := startCommand(t, b.commandLine("pub", "t")...)
	b.typeLine(t, pub, "t", "a")
	b.typeLine(t, pub, "t", "b")
	pub.interrupt().expectOneLine(t, "interrupted; only the first 2 messages are published")
}

func TestPubEndsWhenAnotherRunHasUsedItsProducer(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	first := startCommand(t, b.commandLine("pub", "t", "--producer", "p")...)
	b.typeLine(t, first, "t", "first")
	b.pub(t, "t", "--producer", "p", "second").expect(t, "2\n")
	first.stderr.await(t, "0x8E")
	fmt.Fprintln(first.stdin, "too late")
	// Its input stays open, so it must notice by itself.
	if o := first.wait(); o.status != 1 || !strings.Contains(o.stderr, "braidmq: another instance has written under this producer id; ") {
		t.Errorf("got %+v", o)
	}
	b.expectLogged(t, "t", "first", "second")
}

func TestDescriptionOfMessagesInDoubt(t *testing.T) {
	if got, want := describePublished(5, 2), "only the first 5 messages are published for certain, and the next 2 may be"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
