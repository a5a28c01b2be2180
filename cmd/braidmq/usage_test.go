package main

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// visibleCommands is a command and all below it that the help lists.
func visibleCommands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		if !child.Hidden {
			all = append(all, visibleCommands(child)...)
		}
	}
	return all
}

var shellWord = regexp.MustCompile(`\$?'[^']*'|"[^"]*"|\S+`)

// invocations are the arguments of each braidmq in some lines of shell.
func invocations(script string) (all [][]string) {
	for line := range strings.Lines(strings.ReplaceAll(script, "\\\n", " ")) {
		words := shellWord.FindAllString(line, -1)
		start := slices.Index(words, "braidmq")
		if start < 0 {
			continue
		}
		args := words[start+1:]
		if end := slices.IndexFunc(args, func(word string) bool { return strings.ContainsAny(word[:1], "|<>#&") }); end >= 0 {
			args = args[:end]
		}
		for i := range args {
			args[i] = strings.Trim(args[i], `'"`)
		}
		all = append(all, args)
	}
	return all
}

// expectParses returns the command that args would run.
func expectParses(t *testing.T, args []string) *cobra.Command {
	t.Helper()
	cmd, rest, err := rootCommand(io.Discard).Find(args)
	must(t, err)
	if err = cmd.ParseFlags(rest); err == nil {
		err = cmd.ValidateArgs(cmd.Flags().Args())
	}
	if err != nil {
		t.Errorf("braidmq %q: %v", args, err)
	}
	return cmd
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	t.Parallel()
	for _, cmd := range visibleCommands(rootCommand(io.Discard)) {
		shown := false
		for _, args := range invocations(cmd.Example) {
			shown = strings.HasPrefix(expectParses(t, args).CommandPath(), cmd.CommandPath()) || shown
		}
		if !shown {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
		o := braidmq(t, append(strings.Fields(cmd.CommandPath())[1:], "--help")...)
		if o.status != 0 || !strings.Contains(o.stdout, "Examples:\n"+cmd.Example) {
			t.Errorf("%s --help: got %+v", cmd.CommandPath(), o)
		}
	}
}

func TestRootHelpHasEachCommandInAGroup(t *testing.T) {
	t.Parallel()
	grouped, rest, _ := strings.Cut(braidmq(t).stdout, "Additional Commands:\n")
	if !regexp.MustCompile(`^  completion .*\n  help .*\n  version .*\n\n`).MatchString(rest) || !strings.Contains(grouped, "Operate a cluster:\n  health ") {
		t.Errorf("the groups are\n%s\nand the rest\n%s", grouped, rest)
	}
}

func TestTyposGetASuggestion(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"statsu --json":          `unknown command "statsu": did you mean status? (see braidmq --help)`,
		"publish a b":            "did you mean pub?",
		"start --data somewhere": "serve",
		"--versiom":              "did you mean --version?",
		"session --json":         "unknown flag: --json",
		"frobnicate":             `unknown command "frobnicate" (see braidmq --help)`,
		"session lst --offline":  "did you mean list? (see braidmq session --help)",
		"completion bsh":         "bash",
		"help sessoin":           "did you mean session?",
		"help session lst":       "did you mean list?",
		"status --htp a:1":       "unknown flag: --htp: did you mean --http?",
		"pub a b -h host":        "give the node as --mqtt",
		"status -json":           "did you mean --json?",
		"status --admin-token x": "did you mean --admin-token-file?",
		"keygen a b":             `unexpected argument "b"`,
	} {
		braidmq(t, strings.Fields(line)...).expectOneLine(t, want)
	}
}
