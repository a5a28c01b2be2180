package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/eclipse/paho.golang/packets"
	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// subscriber is the state of one run of sub. Its "place" is the point from which the next run resumes, which is kept in
// a token file, a session or a group.
type subscriber struct {
	mqttFlags
	config    client.ReaderConfig
	printer   messagePrinter
	tokenFile tokenFile
	// resumed means that this run started from the token file's token.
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
published. With --token-file, --session or --group, the next run carries on where this one
stopped. A message then counts as done only once it has been read from the pipe, or synced
to the file, that it was printed to.

--from and --last say where a new session or token file starts. One that has a place keeps
it, unless --reset is given.`,
		Example: `  braidmq sub 'fleet/#' --from 10m --verbose
  braidmq sub 'fleet/#' --json --token-file fleet.token >> fleet.jsonl
  braidmq sub 'jobs/#' --group workers`,
		RunE: s.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&s.config.From, "from", "", "start at this `point`: earliest, an RFC 3339 time, a duration ago such as 10m, or after a token")
	flags.Var(positive(&s.config.Last), "last", "start with this `number` of each topic's newest messages")
	flags.StringVar((*string)(&s.tokenFile), "token-file", "", "keep the place in this `file`; once it has one, --from and --last are ignored")
	flags.StringVar(&s.config.Session, "session", "", "keep the place in the cluster, under this `name`; --from and --last apply only to a new session or filter")
	flags.BoolVar(&s.config.Reset, "reset", false, "discard the place and the backlog of --session or --token-file, and start anew")
	flags.StringVar(&s.config.Group, "group", "", "share one filter's messages with the others of this `name`")
	flags.BoolVar(&s.config.Ordered, "ordered", false, "have the group keep each topic on one member at a time")
	flags.BoolVar(&s.config.SkipLate, "skip-late", false, "leave out messages that are older than one which their topic already had")
	flags.Var(positive(&s.count), "count", "exit after this `number` of messages")
	flags.BoolVar(&s.printer.json, "json", false, "print a JSON object for each message")
	flags.BoolVarP(&s.printer.verbose, "verbose", "v", false, "print the topic before the payload")
	s.define(cmd)
	return cmd
}

func (s *subscriber) run(cmd *cobra.Command, args []string) error {
	if err := s.parse(cmd, args); err != nil {
		return err
	}
	ctx := cmd.Context()
	connectCtx, cancelConnect := s.connectContext(ctx, cmd)
	defer cancelConnect()
	r, err := client.NewReader(connectCtx, s.config)
	// Only this code means that the token was refused, and not the password or the filter.
	if refusal, ok := errors.AsType[*client.RefusedError](err); ok && s.resumed && refusal.Code == packets.SubackImplementationspecificerror {
		return fmt.Errorf("cannot carry on from %s (--reset starts anew): %w", s.tokenFile, err)
	} else if err != nil {
		return firstConnectError(ctx, err)
	}
	if s.keepsPlace() {
		// With SIGPIPE caught, a write to a pipe without a reader fails, so sub can close its session and say why it ends.
		broken := make(chan os.Signal, 1)
		signal.Notify(broken, syscall.SIGPIPE)
		defer signal.Stop(broken)
	}
	finishCtx, cancel := finishContext(ctx)
	defer cancel()
	err = s.printAll(finishCtx, cmd, r)
	closeErr := r.Close(finishCtx)
	if lost, ok := errors.AsType[*client.LostError](closeErr); ok && err != nil {
		return fmt.Errorf("%w; also, %w", err, lost) // No later run would be told of this loss.
	}
	return cmp.Or(err, closeErr)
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
	if s.config.Reset && s.config.Group+s.config.Session == "" && s.tokenFile == "" {
		return errors.New("--reset needs --session or --token-file")
	}
	s.config.Filters, s.count = args, cmp.Or(s.count, math.MaxUint64)
	if s.config.Cluster, err = s.cluster(cmd); err != nil {
		return err
	}
	from, err := s.tokenFile.load()
	if from != "" && !s.config.Reset {
		s.config.From, s.config.Last, s.resumed = from, 0, true
	}
	return err
}

func (s *subscriber) keepsPlace() bool {
	return s.tokenFile != "" || s.config.Session != "" || s.config.Group != ""
}

// printAll returns nil after --count messages or an interrupt. It saves the place with finishCtx, which outlasts that.
func (s *subscriber) printAll(finishCtx context.Context, cmd *cobra.Command, r *client.Reader) (err error) {
	ctx := cmd.Context()
	s.printer.open(cmd.OutOrStdout())
	var to destination = plainOutput{out: &s.printer}
	if s.keepsPlace() {
		if to, err = destinationOf(cmd.OutOrStdout(), &s.printer); err != nil {
			return fmt.Errorf("print: %w", err)
		}
	}
	if !s.resumed { // Save the start, or a run that prints nothing would leave a gap before the next run.
		if err := s.tokenFile.save(r.Start()); err != nil {
			return err
		}
	}
	for s.count > 0 {
		batch, err := r.ReadBatch(ctx, int(min(s.count, uint64(to.batchSize()))))
		if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
			return nil
		} else if err != nil {
			return err
		}
		// Ctrl-C also ends the program that reads the pipe, and that is no failure.
		if err := deliver(ctx, to, batch); ctx.Err() != nil && errors.Is(err, errReaderStopped) {
			return nil
		} else if err != nil {
			return fmt.Errorf("print: %w", err)
		}
		s.count -= uint64(len(batch))
		if err := s.savePlace(finishCtx, r, batch, cmd.ErrOrStderr()); err != nil {
			return err
		}
	}
	return nil
}

func (s *subscriber) savePlace(ctx context.Context, r *client.Reader, batch []*client.Delivery, stderr io.Writer) error {
	if err := s.tokenFile.save(batch[len(batch)-1].Token); err != nil {
		return err
	}
	err := r.Commit(ctx, batch...)
	if moved, ok := errors.AsType[*client.MovedError](err); ok {
		_, err = fmt.Fprintf(stderr, "braidmq: another member of the group may print %d of these messages again\n", len(moved.Deliveries))
	}
	return err
}

// tokenFile names the file in which sub keeps its place, as a token that --from accepts. It may be empty, for none.
type tokenFile string

func (name tokenFile) load() (string, error) {
	if name == "" {
		return "", nil
	}
	f, err := os.Open(string(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("--token-file: %w", err)
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() { // save would replace a device or a pipe with a file.
		return "", errors.Join(fmt.Errorf("--token-file: %s is not a regular file", name), err)
	}
	content, err := io.ReadAll(io.LimitReader(f, limits.KiB))
	if err != nil {
		return "", fmt.Errorf("--token-file: %w", err)
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(content), "\uFEFF"))
	switch {
	case textfile.IsUTF16(content):
		return "", fmt.Errorf("--token-file: %s is UTF-16: save it as UTF-8", name)
	case len(content) == limits.KiB || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", fmt.Errorf("--token-file: %s holds something other than a token: name another file, or delete this one to start anew", name)
	}
	return token, nil
}

func (name tokenFile) save(token string) error {
	if name == "" {
		return nil
	}
	path := string(name)
	if target, err := filepath.EvalSymlinks(path); err == nil { // Replace the link's target, not the link.
		path = target
	}
	if err := fsutil.WriteFile(vfs.Default, path, []byte(token+"\n")); err != nil {
		return fmt.Errorf("--token-file: cannot save %s: %w", name, err)
	}
	return nil
}
