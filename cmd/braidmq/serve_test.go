package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// process is braidmq serve in a process of its own.
type process struct {
	*exec.Cmd
	logPath, mqtt string
}

func spawn(t *testing.T, dir string) process {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	p := process{Cmd: exec.CommandContext(t.Context(), self, serveArgs(dir)...), logPath: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(p.logPath)
	must(t, err)
	defer log.Close()
	// A race build otherwise pauses for a second at its exit.
	p.Env, p.Stderr = append(os.Environ(), asProgram+"=1", "GORACE=atexit_sleep_ms=0"), log
	must(t, p.Start())
	t.Cleanup(func() { _ = p.Wait() }) // killed by the context, if it still runs
	p.mqtt = p.awaitLog(t, `(?s)mqtt=(\S+).*msg=ready`)[1]
	return p
}

func (p process) awaitLog(t *testing.T, pattern string) (match []string) {
	t.Helper()
	eventually.Check(t, func() error {
		log, err := os.ReadFile(p.logPath)
		if match = regexp.MustCompile(pattern).FindStringSubmatch(string(log)); match == nil {
			return errors.Join(err, fmt.Errorf("no %s in the log:\n%s", pattern, log))
		}
		return nil
	})
	return match
}

func TestSignalStopsInOrderAndRestartGoesOn(t *testing.T) {
	for _, signal := range []os.Signal{syscall.SIGTERM, os.Interrupt} {
		t.Run(signal.String(), func(t *testing.T) {
			dir, persistent := filepath.Join(t.TempDir(), "not", "there"), mqtttest.Options{ID: "c", Persistent: true}
			p := spawn(t, dir)
			c := mqtttest.Connect(t, p.mqtt, persistent)
			c.Subscribe(mqtttest.Filter("news"))
			c.Publish(mqtttest.Retained("state", "kept"), mqtttest.Message("news", "read"))
			c.ExpectPayloads("read")
			c.Ping()

			must(t, p.Process.Signal(signal))
			p.awaitLog(t, "msg=stopped")
			must(t, p.Wait())

			c = mqtttest.Connect(t, spawn(t, dir).mqtt, persistent)
			c.Publish(mqtttest.Message("news", "new"))
			c.ExpectPayloads("new")
			c.Subscribe(mqtttest.Filter("state"))
			c.ExpectPayloads("kept")
		})
	}
}

func TestDirectoryOfAnotherProcessIsRefusedUntilThatDies(t *testing.T) {
	dir := t.TempDir()
	p := spawn(t, dir)
	braidmq(t, serveArgs(dir)...).expectOneLine(t, dir, "locked by another braidmq", "--data")
	mqtttest.Connect(t, p.mqtt, mqtttest.Options{ID: "c"}).Publish(mqtttest.Retained("state", "kept"))

	must(t, p.Process.Kill())
	_ = p.Wait() // reports the signal
	c := mqtttest.Connect(t, start(t, "", dir).MQTTAddr(), mqtttest.Options{ID: "c"})
	c.Subscribe(mqtttest.Filter("state"))
	c.ExpectPayloads("kept")
}

func TestBusyPortIsRefused(t *testing.T) {
	busy := holdPort(t)
	for _, flag := range []string{"--mqtt", "--http", "--cluster"} {
		braidmq(t, serveArgs(t.TempDir(), flag, busy)...).expectOneLine(t, busy, "already in use", flag)
	}
}

// contents maps each path under dir to what it holds.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		all[path] = string(data)
		return err
	}))
	return all
}

func TestUnusableDirectoryIsRefusedAndLeftUntouched(t *testing.T) {
	for name, c := range map[string]struct {
		used                     bool
		file, text, data, reason string
	}{
		"newer format":   {used: true, file: "FORMAT", text: "99\n", reason: "has format 99 and this release reads up to format 2"},
		"garbled format": {file: "FORMAT", text: "A4", reason: "does not hold a format number"},
		"foreign files":  {file: "thesis.tex", text: "mine", reason: `is not empty (it holds "thesis.tex")`},
		"a file":         {file: "broker.db", text: "mine", data: "broker.db", reason: "is a file, not a directory"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			if c.used {
				must(t, start(t, "a", dir).Close())
			}
			must(t, os.WriteFile(filepath.Join(dir, c.file), []byte(c.text), 0o600))
			before := contents(t, dir)
			braidmq(t, serveArgs(filepath.Join(dir, c.data))...).expectOneLine(t, dir, c.reason)
			if diff := cmp.Diff(before, contents(t, dir)); diff != "" {
				t.Errorf("the directory has changed: %s", diff)
			}
		})
	}
}

func TestDirectoryOfAnotherNodeIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(t, start(t, "a", dir).Close())
	braidmq(t, serveArgs(dir, "--node-id", "b")...).expectOneLine(t, `belongs to node "a", not "b"`, "--node-id")
	start(t, "a", dir)
}

func TestPeerOfAnotherClusterIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(t, start(t, "a", dir).Close())
	other := start(t, "b", t.TempDir())

	// The node has to listen before it can ask, and would log that.
	o := braidmq(t, serveArgs(dir, "--join", other.ClusterAddr(), "--log-level", "warn")...)
	o.expectOneLine(t, other.ClusterAddr(), "belongs to another cluster", "fix --join")
	if status := braidmq(t, "status", "--http", other.HTTPAddr(), "--json").stdout; strings.Count(status, `"address"`) != 1 {
		t.Errorf("the other cluster should still have one member: %s", status)
	}
	start(t, "a", dir)
}
