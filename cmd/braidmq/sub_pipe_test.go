//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/braidmq/braidmq/node"
)

func newPipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

// newSocketPair is what Node.js and systemd give a child for its output.
func newSocketPair(t *testing.T) (r, w *os.File) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	r, w = os.NewFile(uintptr(fds[0]), "r"), os.NewFile(uintptr(fds[1]), "w")
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

// awaitUnread waits until something can be read from r, and reads nothing.
func awaitUnread(t *testing.T, r *os.File) {
	t.Helper()
	await(t, "output", func() bool {
		n, _ := unix.IoctlGetUint32(int(r.Fd()), unix.TIOCINQ)
		return n > 0
	})
}

// subTo runs sub in the background, and closes w when it ends.
func (b broker) subTo(ctx context.Context, t *testing.T, w *os.File, args ...string) (wait func() commandResult) {
	ended := make(chan commandResult, 1)
	go func() {
		var stderr strings.Builder
		status := run(ctx, b.commandLine("sub", args...), nil, w, &stderr)
		_ = w.Close()
		ended <- commandResult{status: status, stderr: stderr.String()}
	}()
	wait = sync.OnceValue(func() commandResult { return <-ended })
	t.Cleanup(func() { wait() })
	return wait
}

// numbered returns the lines from first to last, each of five bytes.
func numbered(first, last int) string {
	var lines strings.Builder
	for i := first; i <= last; i++ {
		fmt.Fprintf(&lines, "%04d\n", i)
	}
	return lines.String()
}

// backlog creates a session, group or token file that is owed the lines from 1 to count, and returns sub's arguments for it.
func (b broker) backlog(t *testing.T, kind string, count int) []string {
	t.Helper()
	name := strings.ReplaceAll(t.Name(), "/", "-")
	args := map[string][]string{
		"token-file": {name, "--token-file", writeFile(t, "")},
		"session":    {name, "--session", name},
		"group":      {name, "--group", "g", "--ordered"},
	}[kind]
	first := startCommand(t, b.commandLine("sub", args...)...)
	// A place is owed only the messages published after it is created. sub's first output proves that it exists.
	await(t, "the place to exist", func() bool {
		b.pub(t, name, "probe").expect(t, "")
		return first.stdout.String() != ""
	})
	b.pub(t, name, "last probe").expect(t, "")
	first.stdout.await(t, "last probe")
	first.interrupt()
	b.pubLines(t, numbered(1, count), name).expect(t, "")
	return args
}

// expectResumeBetween checks that the next run starts with a line from lowest to highest.
func (b broker) expectResumeBetween(t *testing.T, args []string, lowest, highest int) {
	t.Helper()
	o := b.sub(t, append(args, "--count", "1")...)
	if o.expect(t, o.stdout); o.stdout < numbered(lowest, lowest) || o.stdout > numbered(highest, highest) {
		t.Errorf("the next run starts at %q, want %d to %d", o.stdout, lowest, highest)
	}
}

func TestPlaceStaysBeforeWhatADeadReaderHasNotUsed(t *testing.T) {
	t.Parallel()
	const count, used = 100, 40
	b := startBroker(t, node.Config{})
	readers := map[string]func(t *testing.T, r *os.File){
		"reads only what it uses": func(t *testing.T, r *os.File) {
			_, err := io.ReadFull(r, make([]byte, len(numbered(1, used))))
			must(t, err)
			awaitUnread(t, r)
		},
		"reads ahead": func(_ *testing.T, r *os.File) {
			lines := bufio.NewScanner(r)
			for range used {
				lines.Scan()
			}
		},
	}
	for _, kind := range []string{"token-file", "session", "group"} {
		for medium, open := range map[string]func(*testing.T) (r, w *os.File){"pipe": newPipe, "socket": newSocketPair} {
			for name, read := range readers {
				t.Run(kind+"/"+medium+"/"+name, func(t *testing.T) {
					args := b.backlog(t, kind, count)
					r, w := open(t)
					wait := b.subTo(testContext(t), t, w, append(args, "--count", fmt.Sprint(count))...)
					read(t, r)
					must(t, r.Close())
					wait().expectOneLine(t, "the program that reads the output has stopped")
					b.expectResumeBetween(t, args, 2, used+1)
				})
			}
		}
	}
}

func TestPlaceMovesPastAllThatIsReadFromAPipe(t *testing.T) {
	t.Parallel()
	const count = 3000
	b := startBroker(t, node.Config{})
	for medium, open := range map[string]func(*testing.T) (r, w *os.File){"pipe": newPipe, "socket": newSocketPair} {
		t.Run(medium, func(t *testing.T) {
			args := b.backlog(t, "session", count+1)
			r, w := open(t)
			wait := b.subTo(testContext(t), t, w, append(args, "--count", fmt.Sprint(count))...)
			// This reader ends at once after its last line, without waiting for the end of the output.
			got := make([]byte, len(numbered(1, count)))
			_, err := io.ReadFull(r, got)
			must(t, errors.Join(err, r.Close()))
			if wait().expect(t, ""); string(got) != numbered(1, count) {
				t.Errorf("read %.200q", got)
			}
			b.expectResumeBetween(t, args, count+1, count+1)
		})
	}
}

func TestInterruptLeavesThePlaceBeforeWhatIsUnread(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	args := b.backlog(t, "token-file", 3)
	r, w := newPipe(t)
	ctx, interrupt := context.WithCancel(testContext(t))
	defer interrupt()
	wait := b.subTo(ctx, t, w, args...)
	awaitUnread(t, r)
	interrupt()
	wait().expect(t, "")
	b.expectResumeBetween(t, args, 1, 1)
}

func TestInterruptEndsAWriteToAFullPipe(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	args := b.backlog(t, "token-file", 0)
	large := strings.Repeat("x", 1<<20) + "\n"
	b.pubLines(t, large, args[0]).expect(t, "")
	r, w := newPipe(t)
	ctx, interrupt := context.WithCancel(testContext(t))
	defer interrupt()
	wait := b.subTo(ctx, t, w, args...)
	awaitUnread(t, r)
	interrupt()
	wait().expect(t, "")
	b.sub(t, append(args, "--count", "1")...).expect(t, large)
}

// Only a write to the process's own standard output raises SIGPIPE.
func TestPipeWithoutAReaderEndsSubWithAnError(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{})
	args := b.backlog(t, "session", 1)
	r, w := newPipe(t)
	must(t, r.Close())
	var stderr strings.Builder
	cmd := exec.CommandContext(testContext(t), os.Args[0], b.commandLine("sub", args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), asProgram+"=1"), w, &stderr
	_ = cmd.Run() // its status is checked below
	commandResult{status: cmd.ProcessState.ExitCode(), stderr: stderr.String()}.expectOneLine(t, "has stopped")
	b.expectResumeBetween(t, args, 1, 1)
}

// busyPipe alternates between a second writer that adds a byte and a reader that takes one, before each of sub's checks.
type busyPipe struct {
	syscall.RawConn
	t      *testing.T
	r, w   *os.File
	checks int
}

func (p *busyPipe) Control(check func(fd uintptr)) (err error) {
	switch p.checks++; {
	case p.checks > 100:
		return errors.New("it still waits")
	case p.checks%2 == 0:
		_, err = p.w.WriteString("x")
	case p.checks > 1:
		_, err = p.r.Read(make([]byte, 1))
	}
	must(p.t, err)
	return p.RawConn.Control(check)
}

func TestAnotherWriterToThePipeDoesNotHoldSubUp(t *testing.T) {
	r, w := newPipe(t)
	raw, err := w.SyscallConn()
	must(t, err)
	_, err = w.WriteString("ours")
	must(t, errors.Join(err, (&pipeOutput{raw: &busyPipe{RawConn: raw, t: t, r: r, w: w}}).awaitRead(t.Context()), w.Close()))
	if left, err := io.ReadAll(r); err != nil || string(left) != "xxxx" {
		t.Errorf("the pipe still has %q, %v", left, err)
	}
}

func TestBatchesFollowTheSpeedOfThePipesReader(t *testing.T) {
	p := pipeOutput{size: 1}
	var sizes []int
	for _, each := range slices.Concat(slices.Repeat([]time.Duration{time.Microsecond}, 11), []time.Duration{10 * time.Millisecond, time.Minute}) {
		p.resize(p.size, time.Duration(p.size)*each)
		sizes = append(sizes, p.size)
	}
	if want := []int{2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1024, 25, 1}; !slices.Equal(sizes, want) {
		t.Errorf("got %v, want %v", sizes, want)
	}
	// Single messages that find a slow reader idle say nothing of its speed.
	for range 10 {
		p.resize(1, time.Microsecond)
	}
	if p.size != 2 {
		t.Errorf("single messages have raised the size to %d", p.size)
	}
}
