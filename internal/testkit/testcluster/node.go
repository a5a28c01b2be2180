package testcluster

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/platform/faults"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

// Node is one node's addresses and data directory, and its process while it runs.
type Node struct {
	Name                string
	MQTT, HTTP, Cluster string
	// Binary is the program that the node's next start runs.
	Binary string

	t       testing.TB
	cluster *Cluster
	dir     string
	faults  faults.Faults
	process *process
}

// process is one run of a node. Under Options.Faults it reads faults as JSON, and answers each with a line.
type process struct {
	cmd       *exec.Cmd
	faultsIn  io.Writer
	faultAcks *bufio.Reader
	exited    chan struct{}
}

// DataDir returns the node's --data.
func (n *Node) DataDir() string { return filepath.Join(n.dir, "data") }

// URL returns the address of an HTTP route on the node.
func (n *Node) URL(route string) string { return "http://" + n.HTTP + route }

// Log returns all that the node's processes have logged.
func (n *Node) Log() string {
	log, _ := os.ReadFile(n.logPath()) // missing if the node never ran
	return string(log)
}

func (n *Node) logPath() string { return filepath.Join(n.dir, "log") }
func (n *Node) keyPath() string { return filepath.Join(n.dir, "cluster.key") }

// SetKeys writes the lines of the node's --cluster-key-file, which its next process reads.
func (n *Node) SetKeys(keys ...string) {
	n.t.Helper()
	n.must(os.WriteFile(n.keyPath(), []byte(strings.Join(keys, "\n")), 0o600))
}

// Start starts a process with the cluster's flags and then these, and waits until it answers over HTTP or exits.
func (n *Node) Start(flags ...string) {
	n.t.Helper()
	n.StartAlone(append(n.cluster.flags(), flags...)...)
}

// StartAlone is Start without the cluster's flags, and so without --join.
func (n *Node) StartAlone(flags ...string) {
	n.t.Helper()
	if n.running() {
		n.t.Fatalf("%s is running already", n.Name)
	}
	command := []string{"serve"}
	if n.cluster.options.Faults {
		command = []string{"demo", "node"}
	}
	own := []string{"--node-id", n.Name, "--data", n.DataDir(), "--mqtt", n.MQTT, "--http", n.HTTP, "--cluster", n.Cluster, "--cluster-key-file", n.keyPath()}
	// The test's context would kill the node too early, before the clients' clean-up has run.
	cmd := exec.CommandContext(context.Background(), n.Binary, append(command, withoutOverridden(slices.Concat(own, flags))...)...)
	log, logErr := os.OpenFile(n.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	faultsIn, inErr := cmd.StdinPipe()
	faultAcks, outErr := cmd.StdoutPipe()
	n.must(errors.Join(logErr, inErr, outErr))
	defer log.Close()
	cmd.Stderr = log
	n.must(cmd.Start())
	p := &process{cmd: cmd, faultsIn: faultsIn, faultAcks: bufio.NewReader(faultAcks), exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // AwaitExit reports the status
	}()
	n.process = p
	if n.cluster.options.Faults {
		n.injectFaults()
	}
	eventually.Check(n.t, func() error {
		if _, err := api.Get[struct{}](n.t.Context(), n.URL("/healthz")); n.running() {
			return err
		}
		return nil
	})
}

// withoutOverridden leaves out each "--flag value" that a later one overrides, since braidmq
// refuses a flag that is given twice. A repeated --join adds to the list, so it stays.
func withoutOverridden(args []string) (kept []string) {
	for i := 0; i < len(args); i++ {
		hasValue := strings.HasPrefix(args[i], "--") && i+1 < len(args) && !strings.HasPrefix(args[i+1], "--")
		if hasValue && args[i] != "--join" && slices.Contains(args[i+2:], args[i]) {
			i++
		} else {
			kept = append(kept, args[i])
		}
	}
	return kept
}

func (n *Node) running() bool {
	if n.process == nil {
		return false
	}
	select {
	case <-n.process.exited:
		return false
	default:
		return true
	}
}

// Kill ends the process with SIGKILL.
func (n *Node) Kill() {
	n.t.Helper()
	n.must(n.process.cmd.Process.Kill())
	n.AwaitExit()
}

// Stop ends the process with SIGTERM, and expects a clean exit.
func (n *Node) Stop() {
	n.t.Helper()
	n.must(n.process.cmd.Process.Signal(syscall.SIGTERM))
	if status := n.AwaitExit(); status != 0 {
		n.t.Fatalf("%s exited with status %d on SIGTERM", n.Name, status)
	}
}

// Reload sends SIGHUP, and waits until the node has logged the outcome.
func (n *Node) Reload() {
	n.t.Helper()
	before := len(n.Log())
	n.must(n.process.cmd.Process.Signal(syscall.SIGHUP))
	eventually.Check(n.t, func() error {
		if since := n.Log()[before:]; !strings.Contains(since, "msg=reloaded") && !strings.Contains(since, "the reload has failed") {
			return fmt.Errorf("%s has logged no reload", n.Name)
		}
		return nil
	})
}

// Freeze suspends the process until thaw is called. Leave the node out of the test's waits meanwhile.
func (n *Node) Freeze() (thaw func()) {
	n.t.Helper()
	n.must(n.process.cmd.Process.Signal(syscall.SIGSTOP))
	return func() { n.must(n.process.cmd.Process.Signal(syscall.SIGCONT)) }
}

// AwaitExit waits for the process to end, and returns its exit status.
func (n *Node) AwaitExit() int {
	n.t.Helper()
	select {
	case <-n.process.exited:
	case <-time.After(eventually.Timeout):
		n.t.Fatalf("%s did not exit", n.Name)
	}
	status := n.process.cmd.ProcessState.ExitCode()
	n.process = nil
	return status
}

// AwaitCommitted waits until a quorum has all that the node has acknowledged. Any read that is not stale waits for that.
func (n *Node) AwaitCommitted() {
	n.t.Helper()
	eventually.Check(n.t, func() error {
		_, err := api.Get[api.History](n.t.Context(), n.URL("/v1/history?topic=none"))
		return err
	})
}

// Wipe deletes the data directory of a node that is down.
func (n *Node) Wipe() {
	n.t.Helper()
	n.must(os.RemoveAll(n.DataDir()))
}

// Move gives a node that is down new addresses.
func (n *Node) Move() {
	n.t.Helper()
	n.MQTT, n.HTTP, n.Cluster = ReserveAddr(n.t), ReserveAddr(n.t), ReserveAddr(n.t)
}

// Skew shifts the node's wall clock by d. The shift lasts across restarts.
func (n *Node) Skew(d time.Duration) {
	n.t.Helper()
	n.faults.Skew = d
	n.injectFaults()
}

func (n *Node) injectFaults() {
	n.t.Helper()
	if !n.cluster.options.Faults {
		n.t.Fatal("this cluster was started without Options.Faults")
	}
	if n.running() {
		n.must(json.NewEncoder(n.process.faultsIn).Encode(n.faults))
		// If no answer comes, the process has exited. The test's own checks report that.
		_, _ = n.process.faultAcks.ReadString('\n')
	}
}

func (n *Node) status() (api.Status, error) {
	return api.Get[api.Status](n.t.Context(), n.URL("/v1/status"))
}

func (n *Node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("%s: %v", n.Name, err)
	}
}

func (n *Node) cleanUp() {
	if n.running() {
		n.Kill()
	} else if n.process != nil {
		n.t.Errorf("%s exited by itself, with status %d", n.Name, n.AwaitExit())
	}
	log := n.Log()
	if strings.Contains(log, "WARNING: DATA RACE") {
		n.t.Errorf("%s has a data race", n.Name)
	}
	if n.t.Failed() && !n.cluster.options.QuietLogs {
		n.t.Logf("log of %s:\n%s", n.Name, log)
	}
}
