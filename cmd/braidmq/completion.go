package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/node"
)

// flagChoices are the values to suggest for a flag, by its name, in every command that has it.
var flagChoices = map[string][]cobra.Completion{
	"ack":            {string(node.AckQuorum), string(node.AckLocal)},
	"from":           {"earliest", "10m", "1h"},
	"hash":           {string(passwd.PBKDF2), string(passwd.Argon2id), string(passwd.SHA512)},
	"log-level":      {"debug", "info", "warn", "error"},
	"proxy-protocol": {"mqtt", "mqtts", "ws", "wss", "http", "https"},
	"qos":            {"0", "1"},
}

// addCompletion must be called after the commands have been added to root.
func addCompletion(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	completeFlags(root)
	root.InitDefaultCompletionCmd()
	cmd := subcommand(root, "completion")
	cmd.Short = "Print a shell's completion script"
	var examples []string
	for _, shell := range [...]struct{ name, example string }{
		{"bash", "  braidmq completion bash > ~/.local/share/bash-completion/completions/braidmq"},
		{"zsh", `  braidmq completion zsh > "${fpath[1]}/_braidmq"`},
		{"fish", "  braidmq completion fish > ~/.config/fish/completions/braidmq.fish"},
		{"powershell", "  braidmq completion powershell | Out-String | Invoke-Expression"},
	} {
		subcommand(cmd, shell.name).Example = shell.example
		examples = append(examples, shell.example)
	}
	cmd.Example = strings.Join(examples, "\n")
	refuseUnknownCommands(cmd)
}

// completeFlags recognises files and directories by the placeholder in a flag's help, so the two cannot disagree.
func completeFlags(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		var complete cobra.CompletionFunc
		switch value, _ := pflag.UnquoteUsage(f); {
		case value == "file":
			complete = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
		case value == "directory":
			complete = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
		case flagChoices[f.Name] != nil:
			complete = cobra.FixedCompletions(flagChoices[f.Name], cobra.ShellCompDirectiveNoFileComp)
		default:
			return
		}
		_ = cmd.RegisterFlagCompletionFunc(f.Name, complete) // This fails only if the flag has a completion already.
	})
	for _, child := range cmd.Commands() {
		completeFlags(child)
	}
}

func completeFileFirst(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}
