package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/client"
)

// printBatch is how many messages are printed, and then committed, together.
const printBatch = 1024

type subscriber struct {
	clusterFlags
	config    client.ReaderConfig
	output    output
	tokenFile tokenFile
	// resumed means that the token file had a place.
	resumed bool
	count   uint64
}

func subCommand() *cobra.Command {
	var s subscriber
	cmd := &cobra.Command{
		Use:        "sub FILTER...",
		SuggestFor: []string{"subscribe"},
		Short:      "Print messages, skipping none",
		Long: `Print the payload of each message that matches a filter, on a line of its own.

Without --from or --last it starts with the retained values, and then prints what is
published. A message counts as done only once it is printed. With --token-file, --session
or --group, the next run carries on where this one stopped.`,
		Example: `  braidmq sub 'fleet/#' --from 10m --verbose
  braidmq sub 'fleet/#' --json --token-file fleet.token >> fleet.jsonl
  braidmq sub 'jobs/#' --group workers`,
		RunE: s.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&s.config.From, "from", "", "start at this `point`: earliest, an RFC 3339 time, a duration ago such as 10m, or after a token")
	flags.Var(positive[int]{&s.config.Last}, "last", "start with this `number` of each topic's newest messages")
	flags.StringVar((*string)(&s.tokenFile), "token-file", "", "keep the place in this `file`; once it has one, --from and --last are ignored")
	flags.StringVar(&s.config.Session, "session", "", "keep the place in the cluster, under this `name`; --from or --last starts it anew")
	flags.StringVar(&s.config.Group, "group", "", "share one filter's messages with the others of this `name`")
	flags.BoolVar(&s.config.Ordered, "ordered", false, "have the group keep each topic on one member at a time")
	flags.BoolVar(&s.config.SkipLate, "skip-late", false, "leave out messages that are older than one which their topic already had")
	flags.Var(positive[uint64]{&s.count}, "count", "exit after this `number` of messages")
	flags.BoolVar(&s.output.json, "json", false, "print a JSON object for each message")
	flags.BoolVarP(&s.output.verbose, "verbose", "v", false, "print the topic before the payload")
	s.define(cmd)
	return cmd
}

func (s *subscriber) parse(cmd *cobra.Command, args []string) (err error) {
	// An unset shell variable must not quietly start from now.
	for _, name := range [...]string{"from", "token-file", "session", "group"} {
		if f := cmd.Flags().Lookup(name); f.Changed && f.Value.String() == "" {
			return fmt.Errorf("--%s cannot be empty", name)
		}
	}
	if s.tokenFile != "" && s.config.Group+s.config.Session != "" {
		return errors.New("--token-file cannot go with --group or --session, whose place the cluster keeps")
	}
	s.config.Filters, s.count = args, cmp.Or(s.count, math.MaxUint64)
	if s.config.Cluster, err = s.cluster(cmd); err != nil {
		return err
	}
	from, err := s.tokenFile.load()
	if from != "" {
		s.config.From, s.config.Last, s.resumed = from, 0, true
	}
	return err
}

func (s *subscriber) run(cmd *cobra.Command, args []string) error {
	if err := s.parse(cmd, args); err != nil {
		return err
	}
	ctx := cmd.Context()
	contact, cancelContact := s.contact(ctx, cmd)
	defer cancelContact()
	r, err := client.NewReader(contact, s.config)
	if _, refused := errors.AsType[*client.RefusedError](err); refused && s.resumed {
		return fmt.Errorf("cannot carry on from %s (delete it to start anew): %w", s.tokenFile, err)
	} else if err != nil {
		return unconnected(ctx, err)
	}
	finishing, cancel := afterwards(ctx)
	defer cancel()
	s.output.open(cmd.OutOrStdout())
	if !s.resumed { // or a run that printed nothing would leave a gap before the next
		err = s.tokenFile.save(r.Start())
	}
	for err == nil && s.count > 0 {
		var batch []*client.Delivery
		if batch, err = r.ReadBatch(ctx, int(min(s.count, printBatch))); err == nil {
			err = s.print(finishing, r, batch)
		} else if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
			return r.Close(finishing)
		}
		if moved, ok := errors.AsType[*client.MovedError](err); ok {
			_, err = fmt.Fprintf(cmd.ErrOrStderr(), "braidmq: another member of the group may print %d of these messages again\n", len(moved.Deliveries))
		}
	}
	return cmp.Or(err, r.Close(finishing))
}

func (s *subscriber) print(ctx context.Context, r *client.Reader, batch []*client.Delivery) error {
	if err := s.output.print(batch); err != nil {
		return fmt.Errorf("print: %w", err)
	}
	s.count -= uint64(len(batch))
	if err := s.tokenFile.save(batch[len(batch)-1].Token); err != nil {
		return err
	}
	return r.Commit(ctx, batch...)
}
