package main

import (
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestSubNamesTheRuleThatAReplayNeeds(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{PasswordFile: writeFile(t, mqtttest.PasswordLine(t, "ann", "secret")), ACLFile: writeFile(t, "user ann\ntopic t/#\n")})
	b.pub(t, "t/a", "value", "--retain", "-u", "ann", "-P", "secret").expect(t, "")
	sub := func(flags ...string) commandResult {
		return b.sub(t, append([]string{"t/#", "--count", "1", "-u", "ann", "-P", "secret"}, flags...)...)
	}
	file := writeFile(t, "")
	sub("--token-file", file).expect(t, "value\n")
	for _, flags := range [][]string{
		{"--from", "earliest"}, {"--last", "1", "--session", "s"}, {"--last", "1", "--session", "s", "--reset"}, {"--token-file", file},
	} {
		o := sub(flags...)
		if o.expectOneLine(t, "0x87", "topic read $replay/t/#"); strings.Contains(o.stderr, "anew") {
			t.Errorf("%q advises giving up a place that is still good", o.stderr)
		}
	}
}
