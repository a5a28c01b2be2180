package main

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/braidmq/braidmq/node"
)

func TestEveryListenerTakesSeveralAddressesFromEverySource(t *testing.T) {
	for flag, setting := range map[string]func(node.Config) string{
		"mqtt": func(c node.Config) string { return c.MQTT }, "mqtts": func(c node.Config) string { return c.MQTTS },
		"ws": func(c node.Config) string { return c.WS }, "wss": func(c node.Config) string { return c.WSS },
		"http": func(c node.Config) string { return c.HTTP }, "https": func(c node.Config) string { return c.HTTPS },
		"cluster": func(c node.Config) string { return c.Cluster },
	} {
		expect := func(args ...string) {
			t.Helper()
			if got := setting(parse(t, args...)); got != "a:1,[::1]:2" {
				t.Errorf("%s from %q is %q", flag, args, got)
			}
		}
		expect("--"+flag, "a:1", "--"+flag, "[::1]:2")
		expect("--"+flag, "a:1, [::1]:2")
		expect("--config", configFile(t, flag+":\r\n  - a:1\r\n  - '[::1]:2'\r\n"))
		t.Setenv(variableOf(flag), " a:1,[::1]:2,\r")
		expect("--config", configFile(t, flag+": [file:1]"))
	}
}

func TestRepeatedListenerFlagServesOnBoth(t *testing.T) {
	t.Parallel()
	serving := startCommand(t, "serve", "--data", t.TempDir(), "--mqtt", anyPort, "--mqtt", anyPort, "--http", anyPort, "--cluster", anyPort)
	serving.stderr.await(t, "msg=ready")
	_, rest, _ := strings.Cut(serving.stderr.String(), " mqtt=")
	addrs := strings.Split(strings.Fields(rest)[0], ",")
	if len(addrs) != 2 {
		t.Fatalf("the node listens on %q", addrs)
	}
	braidmq(t, "pub", "t", "hello", "--retain", "--mqtt", addrs[0]).expect(t, "")
	braidmq(t, "sub", "t", "--count", "1", "--mqtt", addrs[1]).expect(t, "hello\n")
}

func TestNoFlagOfAnyCommandDropsAValue(t *testing.T) {
	t.Parallel()
	// Each flag accepts at least two of these values.
	candidates := []string{"10.0.0.1", "10.0.0.2", "1s", "2s", "1", "0", "2", "info", "warn"}
	for _, listed := range visibleCommands(rootCommand(io.Discard)) {
		path := strings.Fields(listed.CommandPath())[1:]
		listed.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Hidden {
				return
			}
			values := slices.DeleteFunc(slices.Clone(candidates), func(value string) bool { return f.Value.Set(value) != nil })
			if len(values) < 2 {
				t.Fatalf("%q --%s takes only %q", path, f.Name, values)
			}
			line := append(slices.Clone(path), "--"+f.Name+"="+values[0], "--"+f.Name+"="+values[1])
			cmd, args, err := rootCommand(io.Discard).Find(line)
			must(t, err)
			must(t, cmd.ParseFlags(args))
			kept := cmd.Flags().Lookup(f.Name).Value.String()
			keepsBoth := strings.Contains(kept, values[0]) && strings.Contains(kept, values[1])
			if refuseRepeats(cmd, line) == nil && !keepsBoth {
				t.Errorf("%q keeps only %q", line, kept)
			}
		})
	}
}

func TestSecondValueIsRefusedAndNotShown(t *testing.T) {
	t.Parallel()
	o := braidmq(t, "pub", "t", "m", "--mqtt", holdPort(t), "-P", "hunter2", "--password", "hunter3")
	if o.expectOneLine(t, "--password takes one value"); strings.Contains(o.stderr, "hunter") {
		t.Errorf("a password is shown: %s", o.stderr)
	}
	braidmq(t, serveArgs(t.TempDir(), "--acl-file", "a", "--acl-file", "b")...).expectOneLine(t, "--acl-file takes one value")
	if o := braidmq(t, "version", "--json", "--json"); o.status != 0 {
		t.Errorf("the same value twice: got %+v", o)
	}
}
