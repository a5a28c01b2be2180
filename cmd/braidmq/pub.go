package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/model/topic"
)

type publisher struct {
	mqttFlags
	input
	producer   string
	firstSeq   uint64
	template   client.Message
	properties []string
}

func pubCommand() *cobra.Command {
	var p publisher
	cmd := &cobra.Command{
		Use:        "pub TOPIC [MESSAGE...]",
		SuggestFor: []string{"publish", "send"},
		Short:      "Publish messages, each exactly once",
		Long: `Publish each argument as a message, or a file as one, or each line of the standard input.

Each message is logged once and in order, whichever nodes fail meanwhile. The exit status
is 0 only if a quorum has them all.

A line is sent as it is, spaces included, without its line end (LF or CRLF) or a byte-order
mark. Blank lines are left out. With --exact, only the line feeds are taken away.
Put -- before a message that starts with a dash.`,
		Example: `  braidmq pub fleet/truck7 'on the road'
  braidmq pub --retain freezer/celsius -- -18
  braidmq pub firmware/v2 --file image.bin --retain
  braidmq pub orders --producer import-42 --first-seq 1 < orders.jsonl   # safe to run again`,
		RunE: p.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&p.file, "file", "", "publish this `file` as one message; - is the standard input")
	flags.BoolVar(&p.exact, "exact", false, "keep blank lines, carriage returns and byte-order marks in the standard input's lines")
	flags.StringVar(&p.producer, "producer", "", "number the messages under this `name`, on from its last number, and print the new last")
	flags.Var(positive(&p.firstSeq), "first-seq", "with --producer: give the first message this `number`, and pass over those that are logged already")
	flags.BoolVar(&p.template.Retain, "retain", false, "make each message the topic's retained value; an empty one deletes it")
	flags.Var(durationWithUnit(&p.template.Expiry), "expiry", "how long each message may wait for its subscribers, such as 10m (default: no limit)")
	flags.StringVar(&p.template.ContentType, "content-type", "", "each message's content `type`")
	flags.StringArrayVar(&p.properties, "property", nil, "a user property, as `key=value`; may be repeated")
	flags.Lookup("expiry").DefValue = ""
	p.define(cmd)
	return cmd
}

func (p *publisher) run(cmd *cobra.Command, args []string) error {
	cluster, err := p.cluster(cmd)
	if err = cmp.Or(err, p.parse(cmd, args)); err != nil {
		return err
	}
	w, err := client.NewWriter(client.WriterConfig{Cluster: cluster, Producer: p.producer})
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	finishCtx, cancel := finishContext(ctx)
	defer cancel()

	// This Flush connects. The Writer then knows the size limit, so a message that is too large is reported with its line.
	connectCtx, cancelConnect := p.connectContext(ctx, cmd)
	defer cancelConnect()
	before, err := w.Flush(connectCtx)
	if err != nil {
		_ = w.Close(finishCtx) // Nothing was written, so nothing can be lost.
		return firstConnectError(ctx, err)
	}
	taken, stopped := p.write(ctx, w)
	last, _ := w.Flush(finishCtx) // Close returns the same error, and lists the unpublished messages.
	if failure, ok := errors.AsType[*client.WriteError](w.Close(finishCtx)); ok {
		return fmt.Errorf("%w; %s", failure.Cause, describePublished(taken-len(failure.InDoubt)-len(failure.Unwritten), len(failure.InDoubt)))
	}
	if stopped != nil {
		return fmt.Errorf("%w; %s", stopped, describePublished(taken, 0))
	}
	// Without this warning, the input would vanish silently if the producer's name had been used for other input.
	if p.firstSeq != 0 && p.firstSeq <= before && taken > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "braidmq: passed over %d of %s, since producer %q had got to number %d\n",
			min(before-p.firstSeq+1, uint64(taken)), english.Plural(taken, "message", ""), p.producer, before)
	}
	if p.producer != "" {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), max(before, last))
	}
	return err
}

func (p *publisher) parse(cmd *cobra.Command, args []string) error {
	switch given := cmd.Flags().Changed; {
	case len(args) == 0:
		return usageError(cmd, errors.New("no topic is given"))
	case given("file") && (len(args) > 1 || p.file == ""):
		return errors.New("--file needs a file's name, and takes the place of messages as arguments")
	case p.exact && (len(args) > 1 || given("file")):
		return errors.New("--exact is for lines from the standard input: arguments and --file are never changed")
	case given("producer") && p.producer == "":
		return errors.New("--producer needs a name")
	case p.firstSeq != 0 && p.producer == "":
		return errors.New("--first-seq needs --producer")
	}
	p.template.Topic, p.arguments, p.stdin = args[0], args[1:], cmd.InOrStdin()
	for _, text := range p.properties {
		key, value, ok := strings.Cut(text, "=")
		if !ok {
			return fmt.Errorf("--property %.80q: want key=value", text)
		}
		p.template.Properties = append(p.template.Properties, client.Property{Key: key, Value: value})
	}
	if err := topic.CheckName(args[0]); err != nil {
		return fmt.Errorf("topic %.80q: %w", args[0], err)
	}
	return p.open()
}

// write passes the input to w, and returns how many messages w accepted.
func (p *publisher) write(ctx context.Context, w *client.Writer) (taken int, _ error) {
	check := time.Tick(time.Second) // While no input comes, nothing else would notice that the Writer has failed.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for payloads := p.payloads(ctx); ; {
		select {
		case <-ctx.Done():
			return taken, errInterrupted
		case <-check:
			if _, err := w.Flush(ctx); err != nil && ctx.Err() == nil {
				return taken, err
			}
		case next, more := <-payloads:
			if !more {
				return taken, nil
			}
			if err := p.writeOne(ctx, w, next, taken); err != nil && ctx.Err() != nil {
				return taken, errInterrupted
			} else if err != nil {
				return taken, fmt.Errorf("%s: %w", next.where(), err)
			}
			taken++
		}
	}
}

func (p *publisher) writeOne(ctx context.Context, w *client.Writer, next payload, before int) error {
	m := p.template
	m.Payload = next.bytes
	switch {
	case next.err != nil:
		return next.err
	case p.firstSeq != 0:
		return w.WriteNumbered(ctx, p.firstSeq+uint64(before), m)
	}
	return w.Write(ctx, m)
}

func describePublished(published, inDoubt int) string {
	text := "nothing is published"
	switch {
	case published == 1:
		text = "only the first message is published"
	case published > 1:
		text = fmt.Sprintf("only the first %d messages are published", published)
	}
	if inDoubt > 0 {
		text += fmt.Sprintf(" for certain, and the next %d may be", inDoubt)
	}
	return text
}
