package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/node"
)

// broker is a node in this process, for pub and sub to use.
type broker struct{ *node.Node }

func startBroker(t *testing.T, config node.Config) broker {
	t.Helper()
	config.DataDir = t.TempDir()
	n := launch(t, config)
	must(t, n.WaitReady(testContext(t)))
	return broker{n}
}

func (b broker) commandLine(command string, args ...string) []string {
	return append([]string{command, "--mqtt", b.MQTTAddr()}, args...)
}

func (b broker) pub(t *testing.T, args ...string) commandResult {
	return braidmq(t, b.commandLine("pub", args...)...)
}

func (b broker) pubLines(t *testing.T, stdin string, args ...string) commandResult {
	return braidmqReading(t, stdin, b.commandLine("pub", args...)...)
}

func (b broker) sub(t *testing.T, args ...string) commandResult {
	return braidmq(t, b.commandLine("sub", args...)...)
}

// logged returns a topic's history. It uses the HTTP API, so that a bug in pub cannot be hidden by one in sub.
func (b broker) logged(t *testing.T, topic string) (payloads []string) {
	t.Helper()
	history, err := api.Call[api.History](t.Context(), api.Caller{Token: b.AdminToken()}, http.MethodGet, "http://"+b.HTTPAddr()+"/v1/history?from=earliest&topic="+url.QueryEscape(topic))
	must(t, err)
	for _, m := range history.Messages {
		payloads = append(payloads, string(m.Payload))
	}
	return payloads
}

func (b broker) expectLogged(t *testing.T, topic string, want ...string) {
	t.Helper()
	if got := b.logged(t, topic); !slices.Equal(got, want) {
		t.Errorf("%s has %.200q, want %.200q", topic, got, want)
	}
}

// expect checks that the command succeeded and printed exactly this.
func (o commandResult) expect(t *testing.T, stdout string) {
	t.Helper()
	if o != (commandResult{stdout: stdout}) {
		t.Fatalf("got %#v, want only %q", o, stdout)
	}
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// syncBuffer is a buffer that a test can read while a command writes to it.
type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (w *syncBuffer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(p)
}

func (w *syncBuffer) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.String()
}

// background is a command that runs in the background, with its standard input held open.
type background struct {
	stdin          io.Writer
	stdout, stderr syncBuffer
	cancel         context.CancelFunc
	wait           func() commandResult
}

func startCommand(t *testing.T, args ...string) *background {
	ctx, cancel := context.WithCancel(testContext(t))
	stdin, typed, err := os.Pipe()
	must(t, err)
	r, status := &background{stdin: typed, cancel: cancel}, make(chan int, 1)
	go func() { status <- run(ctx, args, stdin, &r.stdout, &r.stderr) }()
	r.wait = sync.OnceValue(func() commandResult {
		code := <-status
		return commandResult{code, r.stdout.String(), r.stderr.String()}
	})
	t.Cleanup(func() {
		r.interrupt()
		_, _ = typed.Close(), stdin.Close()
	})
	return r
}

func (r *background) interrupt() commandResult {
	r.cancel()
	return r.wait()
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	eventually.Check(t, func() error {
		if !holds() {
			return errors.New("still waiting for " + what)
		}
		return nil
	})
}

func (w *syncBuffer) await(t *testing.T, part string) {
	t.Helper()
	await(t, part, func() bool { return strings.Contains(w.String(), part) })
}
