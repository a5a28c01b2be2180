package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// Every shell's script gets its completions by running the program, as this test does.
func TestCompletions(t *testing.T) {
	t.Parallel()
	const files, directories, noFiles = cobra.ShellCompDirectiveDefault, cobra.ShellCompDirectiveFilterDirs, cobra.ShellCompDirectiveNoFileComp
	for _, c := range []struct {
		typed, want string
		directive   cobra.ShellCompDirective
	}{
		{"session ", "delete list show", noFiles},
		{"serve --ack ", "quorum local", noFiles},
		{"serve --log-level ", "debug info warn error", noFiles},
		{"passwd --hash ", "sha512-pbkdf2 argon2id sha512", noFiles},
		{"bench pairs fan-out fan-out-0 ", "fan-in backlog latency connect pause fleet suite-pairs suite-fan-out suite-group suite-connect", noFiles},
		{"serve --config ", "", files},
		{"serve --password-file ", "", files},
		{"session list --admin-token-file ", "", files},
		{"sub --token-file ", "", files},
		{"restore ", "", files},
		{"passwd ", "", files},
		{"serve --data ", "", directories},
		{"recover --data ", "", directories},
		{"passwd passwords.txt ", "", noFiles},
		{"serve ", "", noFiles},
		{"serve --mqtt ", "", noFiles},
		{"pub ", "", noFiles},
		{"node remove ", "", noFiles},
	} {
		o := braidmq(t, append([]string{cobra.ShellCompNoDescRequestCmd}, strings.Split(c.typed, " ")...)...)
		if got, want := strings.Join(strings.Fields(o.stdout), " "), strings.TrimSpace(fmt.Sprintf("%s :%d", c.want, c.directive)); got != want {
			t.Errorf("after %q: got %q, want %q", c.typed, got, want)
		}
	}
}

func TestCompletionScripts(t *testing.T) {
	t.Parallel()
	for shell, want := range map[string]string{"bash": "-F __start_braidmq braidmq", "zsh": "#compdef braidmq", "fish": "complete -c braidmq"} {
		if o := braidmq(t, "completion", shell); o.status != 0 || !strings.Contains(o.stdout, want) {
			t.Errorf("%s: status %d and %q, and the script lacks %q", shell, o.status, o.stderr, want)
		}
	}
}
