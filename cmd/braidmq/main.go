// Command braidmq is an MQTT broker that runs as one node or as a cluster.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/release"
)

func main() {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restore) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// lineBreaks leaves runs of plain spaces alone, which may be part of a quoted name.
var lineBreaks = regexp.MustCompile(` *[\t-\r\x{85}\p{Zl}\p{Zp}][\t-\r ]*`)

// run returns the exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:           "braidmq",
		Short:         "An MQTT broker that runs as one node or as a cluster, and keeps what it acknowledges",
		Version:       release.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate(versionLine())
	root.AddCommand(demoCommand(), serveCommand(), statusCommand(), pubCommand(), subCommand(), benchCommand(), passwdCommand(), keygenCommand(), versionCommand())
	root.AddCommand(originCommand(), sessionCommand(), nodeCommand(), backupCommand(), restoreCommand(), recoverCommand())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(stderr, "braidmq:", lineBreaks.ReplaceAllString(strings.TrimSpace(err.Error()), " "))
		return 1
	}
	return 0
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the release",
		Args:  noArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprint(cmd.OutOrStdout(), versionLine())
		},
	}
}

func versionLine() string {
	return fmt.Sprintf("braidmq %s %s %s/%s\n", release.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// noArgs is cobra.NoArgs, which would call a stray word an unknown command.
func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q (see %s --help)", args[0], cmd.CommandPath())
	}
	return nil
}

// oneArg wants exactly the argument that the command's Use names.
func oneArg(cmd *cobra.Command, args []string) error {
	if len(args) == 0 || args[0] == "" {
		_, name, _ := strings.Cut(cmd.Use, " ")
		return fmt.Errorf("no %s is given (see %s --help)", name, cmd.CommandPath())
	}
	return noArgs(cmd, args[1:])
}

// family is a command that only has others. Left to cobra, a mistyped one would succeed.
func family(name, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  noArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(members...)
	return cmd
}
