// Command braidmq is an MQTT broker that runs as one node or as a cluster, together with its clients and tools.
//
// This package parses flags and prints results, and other packages do the work. Start at rootCommand, which lists the commands.
// serve.go runs a node. pub.go, sub.go and bench.go connect over MQTT, through mqttflags.go. The operator's commands, such as
// status.go, call a node's HTTP API through apiclient.go. restore.go works on a stopped node's directory.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/platform/release"
)

func main() {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restore) // A second signal ends the process at once.
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand(stdout)
	root.SetArgs(args)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return refuseRepeats(cmd, args) }
	root.SetIn(stdin)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(stderr, "braidmq:", errorLine(err))
		return 1
	}
	return 0
}

func rootCommand(stdout io.Writer) *cobra.Command {
	root := parentCommand("braidmq", "An MQTT broker that runs as one node or as a cluster, and keeps what it acknowledges")
	root.Example = `  braidmq demo                               # three nodes with sample devices, and a dashboard
  braidmq serve                              # a durable cluster of one, on loopback
  braidmq pub fleet/truck7 'on the road'
  braidmq sub 'fleet/#' --from 10m
  braidmq status`
	root.Version, root.SilenceErrors, root.SilenceUsage = release.Version(), true, true
	root.SetVersionTemplate(thisBuild().String() + "\n")
	root.SetFlagErrorFunc(explainFlagError)
	root.SetOut(stdout) // cobra's completion commands capture this writer when they are created.

	addGroup(root, "Run a broker:", serveCommand(), demoCommand(), passwdCommand(), keygenCommand())
	addGroup(root, "Send and receive messages:", pubCommand(), subCommand(), benchCommand())
	addGroup(root, "Operate a cluster:", statusCommand(), healthCommand(), reloadCommand(), nodeCommand(), sessionCommand(), originCommand())
	addGroup(root, "Back up and recover:", backupCommand(), restoreCommand(), recoverCommand())
	root.AddCommand(versionCommand())
	addCompletion(root)
	addHelp(root)
	return root
}

func versionCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use:     "version",
		Short:   "Print the release",
		Example: "  braidmq version\n  braidmq version --json | jq -r .version",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return report(cmd, thisBuild(), func(w io.Writer, b buildInfo) { fmt.Fprintln(w, b) })
		},
	})
}

type buildInfo struct {
	Version string `json:"version"`
	Go      string `json:"go"`
	OS      string `json:"os"`
	Arch    string `json:"arch"`
}

func thisBuild() buildInfo {
	return buildInfo{Version: release.Version(), Go: runtime.Version(), OS: runtime.GOOS, Arch: runtime.GOARCH}
}

func (b buildInfo) String() string {
	return fmt.Sprintf("braidmq %s %s %s/%s", b.Version, b.Go, b.OS, b.Arch)
}

// lineBreaks matches a line break or a tab with the spaces around it. Plain spaces may be part of a quoted name, and stay.
var lineBreaks = regexp.MustCompile(` *[\t-\r\x{85}\p{Zl}\p{Zp}][\t-\r ]*`)

// errorLine formats an error as one line. It adds advice to file system errors here, because any command can meet those.
func errorLine(err error) string {
	line := quoteIfUnsafe(lineBreaks.ReplaceAllString(strings.TrimSpace(err.Error()), " "))
	switch _, isSocket := errors.AsType[*net.OpError](err); {
	case isSocket:
	case errors.Is(err, fs.ErrPermission):
		line += fmt.Sprintf(": give user %d access to it, or choose another path", os.Geteuid())
	case errors.Is(err, syscall.EROFS):
		line += ": choose a path that can be written, such as a volume"
	}
	return line
}

var errInterrupted = errors.New("interrupted")

// withGracePeriod returns a context that ends with cause, a grace period after ctx.
func withGracePeriod(ctx context.Context, grace time.Duration, cause error) (context.Context, context.CancelFunc) {
	extended, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		time.AfterFunc(grace, func() { cancel(cause) })
	})
	return extended, func() {
		stop()
		cancel(nil)
	}
}

// unlessCancelled runs work that cannot be cancelled. If ctx ends first, it leaves work to end with the process.
func unlessCancelled(ctx context.Context, onCancel error, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return onCancel
	}
}
