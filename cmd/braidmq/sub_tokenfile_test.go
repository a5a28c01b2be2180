package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/node"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func TestTokenFileCarriesOnFromAnyMessage(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	for name, c := range map[string]struct {
		flags []string
		want  string
	}{
		"from":     {[]string{"--from", "earliest"}, "a1 a2 a3 b1"},
		"last":     {[]string{"--last", "2"}, "a2 a3 b1"},
		"retained": {nil, "a3 b1"},
	} {
		t.Run(name, func(t *testing.T) {
			b.pub(t, name+"/a", "a1", "a2", "a3", "--retain").expect(t, "")
			b.pub(t, name+"/b", "b1", "--retain").expect(t, "")
			args := append([]string{name + "/#", "--count", "1", "--token-file", filepath.Join(t.TempDir(), "token")}, c.flags...)
			for i, want := range strings.Fields(c.want + " between") {
				b.sub(t, args...).expect(t, want+"\n")
				if i == 0 {
					b.pub(t, name+"/c", "between").expect(t, "")
				}
			}
		})
	}
}

func TestRunThatPrintedNothingLeavesNoGap(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	for name, flags := range map[string][]string{"live": nil, "last": {"--last", "1"}, "from": {"--from", "10m"}} {
		t.Run(name, func(t *testing.T) {
			file := writeFile(t, "") // as mktemp leaves it
			args := append([]string{name, "--token-file", file}, flags...)
			sub := startCommand(t, b.commandLine("sub", args...)...)
			await(t, "a token", func() bool { return readFile(t, file) != "" })
			sub.interrupt().expect(t, "")
			b.pub(t, name, "1", "2").expect(t, "")
			b.sub(t, append(args, "--count", "2")...).expect(t, "1\n2\n")
		})
	}
}

// tokenAfterFirst publishes first and second on t.
func (b broker) tokenAfterFirst(t *testing.T) string {
	t.Helper()
	file := writeFile(t, "")
	b.pub(t, "t", "first", "second").expect(t, "")
	b.sub(t, "t", "--from", "earliest", "--count", "1", "--token-file", file).expect(t, "first\n")
	return strings.TrimSuffix(readFile(t, file), "\n")
}

func TestTokenFileSurvivesAnEditorAndALink(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	token := b.tokenAfterFirst(t)
	for _, content := range []string{token, token + "\r\n", "\uFEFF" + token + "\n", "\n " + token + " \n\n"} {
		b.sub(t, "t", "--count", "1", "--token-file", writeFile(t, content)).expect(t, "second\n")
	}
	target, link := writeFile(t, token), filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(target, link))
	b.sub(t, "t", "--count", "1", "--token-file", link).expect(t, "second\n")
	if readFile(t, target) == token {
		t.Error("the file behind the link still has the old token")
	}
}

func TestUnusableTokenFileIsRefusedAndLeftUntouched(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	token, foreign := b.tokenAfterFirst(t), startBroker(t, node.Config{}).tokenAfterFirst(t)
	for content, want := range map[string]string{
		token[:len(token)-2]:        "garbled",
		foreign:                     "another cluster",
		token + "\n" + token:        "something other than a token",
		"\x00\x00\x00\x00":          "something other than a token",
		strings.Repeat("A", 2000):   "something other than a token",
		"\xFF\xFEA\x00\r\x00\n\x00": "UTF-16",
	} {
		file := writeFile(t, content)
		b.sub(t, "t", "--from", "earliest", "--token-file", file).expectOneLine(t, file, want)
		if got := readFile(t, file); got != content {
			t.Errorf("%.40q has become %.40q", content, got)
		}
	}
	dir := t.TempDir()
	b.sub(t, "t", "--token-file", dir).expectOneLine(t, dir, "not a regular file")

	unwritable := filepath.Join(dir, "missing", "token")
	o := b.sub(t, "t", "--from", "earliest", "--token-file", unwritable)
	if o.expectOneLine(t, "cannot save "+unwritable); o.stdout != "" {
		t.Errorf("printed %q with nowhere to keep the place", o.stdout)
	}
}
