package clustertest_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// addressesFrom lists the cluster's MQTT addresses, starting with that of first.
func addressesFrom(c *testcluster.Cluster, first *testcluster.Node) []string {
	addresses := []string{first.MQTT}
	for _, n := range c.Nodes {
		if n != first {
			addresses = append(addresses, n.MQTT)
		}
	}
	return addresses
}

// command is a process of braidmq pub or sub.
type command struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	exited chan struct{}
	// ended means that the test has asked for the exit.
	ended bool
}

// startCommand calls heard, on another goroutine, with each whole line that is printed.
func startCommand(t *testing.T, c *testcluster.Cluster, first *testcluster.Node, heard func(line []byte), args ...string) *command {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testcluster.Binary(t), append(args, "--mqtt", strings.Join(addressesFrom(c, first), ","), "--recovery-window", "0")...)
	log, logErr := os.Create(filepath.Join(t.TempDir(), "log"))
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	check(t, errors.Join(logErr, inErr, outErr))
	defer log.Close()
	// A race build otherwise pauses for a second at its exit.
	cmd.Stderr, cmd.Env = log, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	check(t, cmd.Start())
	p := &command{t: t, cmd: cmd, stdin: stdin, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		for lines := bufio.NewReader(stdout); ; {
			line, err := lines.ReadBytes('\n')
			if err != nil {
				break
			}
			heard(line)
		}
		_ = cmd.Wait() // the status is read from cmd
	}()
	t.Cleanup(func() {
		<-p.exited // killed by the context, if it still runs
		said, _ := os.ReadFile(log.Name())
		if !p.ended && cmd.ProcessState.Exited() || strings.Contains(string(said), "WARNING: DATA RACE") {
			t.Errorf("%q has exited by itself, or has a data race", args)
		}
		if t.Failed() {
			t.Logf("%q ended with %v, and said:\n%s", args, cmd.ProcessState, said)
		}
	})
	return p
}

func (p *command) awaitExit() {
	p.t.Helper()
	select {
	case <-p.exited:
		p.ended = true
	case <-time.After(eventually.Timeout):
		p.t.Fatalf("%q did not exit", p.cmd.Args)
	}
}

func (p *command) kill() {
	p.t.Helper()
	check(p.t, p.cmd.Process.Kill())
	p.awaitExit()
}

// finish ends the input, and expects a clean exit.
func (p *command) finish() {
	p.t.Helper()
	_ = p.stdin.Close() // closed already if the process has exited
	if p.awaitExit(); !p.cmd.ProcessState.Success() {
		p.t.Fatalf("%q ended with %v", p.cmd.Args, p.cmd.ProcessState)
	}
}

// printed is a line of sub --json whose payload is a number.
type printed struct {
	Topic  string `json:"topic"`
	Number int    `json:"payload,string"`
	Seq    int    `json:"seq"`
}

func parsePrinted(t *testing.T, line []byte) (p printed) {
	if err := json.Unmarshal(line, &p); err != nil {
		t.Errorf("sub printed %q: %v", line, err)
	}
	return p
}
