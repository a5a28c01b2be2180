package main

import (
	"context"
	"log/slog"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

const (
	anyPort = "127.0.0.1:0"
	// asProgram makes the test binary act as braidmq, which saves building it.
	asProgram = "RUN_AS_BRAIDMQ"
)

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	// The developer's own settings must not reach the tests.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "BRAIDMQ_") {
			_ = os.Unsetenv(name)
		}
	}
	defer mqtttest.UseTempConfigDir()()
	m.Run()
}

type commandResult struct {
	status         int
	stdout, stderr string
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), eventually.Timeout)
	t.Cleanup(cancel)
	return ctx
}

// braidmq runs a command that ends by itself.
func braidmq(t *testing.T, args ...string) commandResult { return braidmqReading(t, "", args...) }

func braidmqReading(t *testing.T, stdin string, args ...string) commandResult {
	var stdout, stderr strings.Builder
	status := run(testContext(t), args, strings.NewReader(stdin), &stdout, &stderr)
	return commandResult{status, stdout.String(), stderr.String()}
}

// expectOneLine checks for a failure whose whole report is one line with these parts.
func (o commandResult) expectOneLine(t *testing.T, parts ...string) {
	t.Helper()
	if o.status != 1 || !regexp.MustCompile(`^braidmq: .+\n$`).MatchString(o.stderr) {
		t.Fatalf("got %+v, want status 1 and one line", o)
	}
	for _, part := range parts {
		if !strings.Contains(o.stderr, part) {
			t.Errorf("%q lacks %q", o.stderr, part)
		}
	}
}

// serveArgs returns a command line for serve that avoids the default ports.
func serveArgs(dir string, flags ...string) []string {
	return append([]string{"serve", "--data", dir, "--mqtt", anyPort, "--http", anyPort, "--cluster", anyPort}, flags...)
}

// launch returns a node in this process, which may not be ready.
func launch(t *testing.T, config node.Config) *node.Node {
	t.Helper()
	config.MQTT, config.HTTP, config.Cluster = anyPort, anyPort, anyPort
	config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	n, err := node.Start(t.Context(), config)
	must(t, err)
	t.Cleanup(func() { must(t, n.Close()) })
	return n
}

func start(t *testing.T, name, dir string) *node.Node {
	t.Helper()
	n := launch(t, node.Config{NodeID: name, DataDir: dir})
	must(t, n.WaitReady(testContext(t)))
	return n
}

// holdPort returns an address that is bound, but on which nothing answers.
func holdPort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", anyPort)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestVersion(t *testing.T) {
	for _, arg := range []string{"version", "--version"} {
		o := braidmq(t, arg)
		if o.status != 0 || o.stderr != "" || !regexp.MustCompile(`^braidmq \S+ go.+ \w+/\w+\n$`).MatchString(o.stdout) {
			t.Errorf("%s: got %+v", arg, o)
		}
	}
}

func TestHelpShowsCommandsAndDefaults(t *testing.T) {
	for command, parts := range map[string][]string{
		"--help":       {"serve", "status", "pub", "sub", "version"},
		"serve --help": {"BRAIDMQ_NODE_ID", "./braidmq-data", `(default "127.0.0.1:1883")`, "(default 16MiB)", "(default info)"},
	} {
		o := braidmq(t, strings.Fields(command)...)
		for _, part := range parts {
			if o.status != 0 || !strings.Contains(o.stdout, part) {
				t.Errorf("%s: got %+v, want %q", command, o, part)
			}
		}
	}
}

func TestMistypedCommandLine(t *testing.T) {
	for want, args := range map[string][]string{
		"did you mean serve?":                             {"serv"},
		"unknown flag: --port (see braidmq serve --help)": serveArgs(t.TempDir(), "--port", "1"),
		`unexpected argument "braidmq.yaml"`:              serveArgs(t.TempDir(), "braidmq.yaml"),
		"--ack must be quorum or local":                   serveArgs(t.TempDir(), "--ack", "all"),
		"want a whole number":                             serveArgs(t.TempDir(), "--expect", "three"),
		"want debug, info, warn or error":                 serveArgs(t.TempDir(), "--log-level", "loud"),
		"want a directory":                                serveArgs(""),
	} {
		t.Run(want, func(t *testing.T) {
			t.Chdir(t.TempDir())
			braidmq(t, args...).expectOneLine(t, want)
		})
	}
}
