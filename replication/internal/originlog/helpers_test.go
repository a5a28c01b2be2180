package originlog

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/proptest"
)

func TestMain(m *testing.M) { proptest.Main(m) }

// tester is a *testing.T or a *rapid.T.
type tester interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

var origin = ident.Origin{Node: "n", Incarnation: 7}

// gap stands for an entry.Missing among payloads.
const gap = "(missing)"

// stoppedClock gives versions 1, 2, 3…
func stoppedClock() *ident.Clock { return ident.NewClock(func() time.Time { return time.Unix(0, 0) }) }

func publish(payload string) entry.Entry {
	return entry.Entry{Client: "c", Op: &entry.Publish{Topic: "t", QoS: 1, Payload: []byte(payload)}}
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func mustAppend(t tester, l *Log, e entry.Entry, acknowledge func()) {
	t.Helper()
	must(t, l.Append(t.Context(), e, acknowledge))
}

func decode(t tester, encoded []byte) entry.Entry {
	t.Helper()
	e, err := entry.Decode(encoded, origin.Incarnation)
	must(t, err)
	return e
}

func payloadOf(t tester, encoded []byte) string {
	t.Helper()
	if p, ok := decode(t, encoded).Op.(*entry.Publish); ok {
		return string(p.Payload)
	}
	return gap
}

// logRecorder is a log handler that records the gaps and warnings that are logged.
type logRecorder struct {
	slog.Handler
	mu       sync.Mutex
	missing  map[ident.Seq]bool
	warnings int
}

func (*logRecorder) Enabled(context.Context, slog.Level) bool { return true }

func (j *logRecorder) Handle(_ context.Context, r slog.Record) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if r.Level == slog.LevelWarn {
		j.warnings++
	}
	var first ident.Seq
	for attr := range r.Attrs {
		switch attr.Key {
		case "first":
			first = ident.Seq(attr.Value.Uint64())
		case "last":
			for seq := first; seq <= ident.Seq(attr.Value.Uint64()); seq++ {
				j.missing[seq] = true
			}
		}
	}
	return nil
}

// nodeRun is one start of a node.
type nodeRun struct {
	*Dir
	ended  []*Ended
	logged *logRecorder
}

// start opens a Dir, with defaults for what c leaves out.
func start(t tester, c Config) nodeRun {
	t.Helper()
	r, err := tryStart(c)
	must(t, err)
	return r
}

func tryStart(c Config) (r nodeRun, err error) {
	r.logged = &logRecorder{Handler: slog.DiscardHandler, missing: map[ident.Seq]bool{}}
	if c.Node, c.Logger = origin.Node, slog.New(r.logged); c.FS == nil {
		c.FS = vfs.NewMem()
	}
	if c.Dir == "" {
		c.Dir = "origin"
	}
	if c.Clock == nil {
		c.Clock = stoppedClock()
	}
	if c.Limit == 0 {
		c.Limit = limits.GiB
	}
	if c.Applied == nil {
		c.Applied = func(ident.Incarnation) ident.Seq { return 0 }
	}
	r.Dir, r.ended, err = OpenDir(c)
	return r, err
}

// create returns a log that must not fail.
func (r nodeRun) create(t tester) *Log {
	l := r.Create(origin, func(err error) { t.Errorf("%v", err) })
	t.Cleanup(func() { l.EndShipping() })
	return l
}

// found returns the payloads above applied in the logs that earlier runs left.
func (r nodeRun) found(t tester, applied ident.Seq) (payloads []string) {
	t.Helper()
	for _, ended := range r.ended {
		next := applied + 1
		must(t, ended.Each(applied, func(seq ident.Seq, encoded []byte) error {
			if seq != next {
				t.Fatalf("got seq %d, want %d", seq, next)
			}
			next, payloads = seq+1, append(payloads, payloadOf(t, encoded))
			return nil
		}))
	}
	return payloads
}

// write appends each payload as a frame of its own.
func write(t tester, l *Log, payloads ...string) {
	t.Helper()
	for _, payload := range payloads {
		synced := make(chan struct{})
		mustAppend(t, l, publish(payload), func() { close(synced) })
		<-synced
	}
}

// ship takes all that the shipper can have now.
func ship(t tester, l *Log) (payloads []string) {
	t.Helper()
	for {
		batch, err := l.Next(false)
		if must(t, err); batch.Count == 0 {
			return payloads
		}
		for _, encoded := range batch.Entries() {
			payloads = append(payloads, payloadOf(t, encoded))
		}
	}
}
