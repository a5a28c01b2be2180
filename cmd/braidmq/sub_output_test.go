//go:build linux

package main

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/braidmq/braidmq/node"
)

func openToAppend(t *testing.T, path string) *os.File {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// unsyncable is a file whose writes never reach the disk.
type unsyncable struct{ *os.File }

func (unsyncable) Sync() error { return syscall.EIO }

func TestPlaceStaysBeforeWhatIsNotSyncedToAFile(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	for _, kind := range []string{"token-file", "session", "group"} {
		t.Run(kind, func(t *testing.T) {
			args := b.backlog(t, kind, 2)
			var stderr strings.Builder
			status := run(testContext(t), b.commandLine("sub", append(args, "--count", "1")...), nil, unsyncable{openToAppend(t, writeFile(t, ""))}, &stderr)
			commandResult{status: status, stderr: stderr.String()}.expectOneLine(t, "print: input/output error")
			b.expectResumeBetween(t, args, 1, 1)
		})
	}
}

func TestMessageIsNotJoinedToALineThatACrashCutShort(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	args := append(b.backlog(t, "token-file", 4), "--count", "1")
	for _, c := range []struct{ content, label, want string }{
		{"", "", "0001\n"},
		{"0001\n", "", "0001\n0002\n"},
		{"0002\n00", "", "0002\n00\n0003\n"},
		{"", "next: ", "next: 0004\n"},
	} {
		path := writeFile(t, c.content)
		f := openToAppend(t, path)
		_, err := f.WriteString(c.label)
		must(t, err)
		b.subTo(testContext(t), t, f, args...)().expect(t, "")
		if got := readFile(t, path); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
