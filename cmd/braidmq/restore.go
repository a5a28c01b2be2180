package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/node"
)

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a new cluster's first node from a backup",
		Long: `Make a new data directory from a backup, or with - from standard input. Do this for one node:
it starts as a cluster of one, which the others join with empty directories.

The new cluster has a new generation. It refuses the old cluster's nodes and resume tokens.`,
		Example: `  braidmq restore monday.tar --data /var/lib/braidmq --node-id a
  zstd -dc monday.tar.zst | braidmq restore -`,
		Args:              oneArg,
		ValidArgsFunction: completeFileFirst,
	}
	config := offlineConfig(cmd)
	cmd.Flags().StringVar(&config.NodeID, "node-id", fromEnvironment("node-id"),
		"the node's `name`, also read from BRAIDMQ_NODE_ID (default: that of the node which was backed up)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		progress := newProgressReader(cmd.Context(), cmd.InOrStdin(), cmd.ErrOrStderr())
		if args[0] != "-" {
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			info, err := file.Stat()
			if err != nil {
				return err
			}
			progress.from, progress.total = file, info.Size()
		}
		restored, err := node.Restore(cmd.Context(), *config, progress)
		if err != nil {
			return fmt.Errorf("nothing was restored: %w", err)
		}
		return report(cmd, restored, printRestored)
	}
	return withJSON(cmd)
}

func printRestored(w io.Writer, r node.DataReport) {
	printData(w, r)
	fmt.Fprintf(w, "\nThe checksums match, and the backup is restored.\n"+nextSteps, r.NodeID)
}

const recoveryCost = `Recovery makes this node a cluster of one, with a new generation. The cost:
  - What only the other nodes have is lost, even if it was acknowledged. That is whatever was
    committed without this node, and under --ack local whatever they had not shipped.
  - Sessions may go back with it, so subscribers may get messages again, at QoS 2 too.
  - Resume tokens from before are refused, and the other nodes' data directories cannot rejoin.
  - If a majority of the old voters is in fact running, there are two clusters from then on.
If several nodes are left, recover the one with the highest term, and then the highest index.
`

func recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Go on from one stopped node, when the quorum is lost for good",
		Long: "Go on from one stopped node, when a majority of the voters is lost for good. Without --force it\n" +
			"only shows how far that node had got.\n\n" + recoveryCost,
		Example: `  braidmq recover --data /var/lib/braidmq
  braidmq recover --data /var/lib/braidmq --force`,
		Args: noArgs,
	}
	config := offlineConfig(cmd)
	force := cmd.Flags().Bool("force", false, "recover, at that cost")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		before, err := node.Inspect(cmd.Context(), *config)
		if err != nil {
			return err
		}
		result := recoveryReport{DataReport: before}
		switch {
		case len(before.Others) == 0:
			err = errors.New("this node is its cluster's only member, and needs no recovery: start it")
		case !*force:
			err = errors.New("nothing was changed: stop the other nodes, and add --force to recover")
		default:
			var after node.DataReport
			if after, err = node.Recover(cmd.Context(), *config); err == nil {
				result.Recovered = &after
			}
		}
		return errors.Join(err, report(cmd, result, printRecovery))
	}
	return withJSON(cmd)
}

type recoveryReport struct {
	node.DataReport
	Recovered *node.DataReport `json:"recovered,omitempty"`
}

func printRecovery(w io.Writer, r recoveryReport) {
	printData(w, r.DataReport)
	printIf(w, len(r.Others) > 0, "\n%s\n", recoveryCost)
	if after := r.Recovered; after != nil {
		fmt.Fprintf(w, "Recovered, as cluster %s.\n"+nextSteps, after.Generation, after.NodeID)
	}
}

// offlineConfig adds --data to a command that works on a stopped node.
func offlineConfig(cmd *cobra.Command) *node.Config {
	config := &node.Config{DataDir: cmp.Or(fromEnvironment("data"), node.Defaults().DataDir)}
	cmd.Flags().Var(directory(&config.DataDir), "data", "the node's data directory, also read from BRAIDMQ_DATA")
	cmd.PreRun = func(cmd *cobra.Command, _ []string) { config.Logger = newLogger(cmd, slog.LevelWarn) }
	return config
}

func printData(w io.Writer, r node.DataReport) {
	fmt.Fprintf(w, "node      %s\ncluster   %s\nterm      %d\nindex     %d\n", r.NodeID, r.Generation, r.Term, r.Index)
	printIf(w, !r.Committed.IsZero(), "position  %d or later, at %s\n", r.Position, r.Committed.Format(time.RFC3339))
	printIf(w, r.HistoryBytes > 0, "history   %s over %s; a lower --retention-size or --retention-age would drop the oldest\n",
		humanize.IBytes(r.HistoryBytes), time.Duration(math.Ceil(r.HistorySeconds))*time.Second)
	printIf(w, len(r.Others) > 0, "others    %s\n", strings.Join(r.Others, ", "))
}

const nextSteps = "Start %s with this --data. Then start the other nodes with empty data directories and --join.\n"
