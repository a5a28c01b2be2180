package store_test

import (
	"bytes"
	"io"
	"log/slog"
	"reflect"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/testkit/proptest"
	"github.com/braidmq/braidmq/store"
)

func TestMain(m *testing.M) { proptest.Main(m) }

const (
	dir       = "/store"
	logDir    = dir + "/current/log"
	tablesDir = dir + "/current/tables"
)

var (
	quiet = slog.New(slog.DiscardHandler)

	a1 = ident.Origin{Node: "a", Incarnation: 0xa1}
	a2 = ident.Origin{Node: "a", Incarnation: 0xa2}
	b1 = ident.Origin{Node: "b", Incarnation: 0xb1}
	b2 = ident.Origin{Node: "b", Incarnation: 0xb2}
)

// tester is what testing.TB and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func same[T any](t tester, what string, want, got T) {
	t.Helper()
	if reflect.DeepEqual(want, got) { // far cheaper than a diff
		return
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// fixture is a real store that fails the test at any error.
type fixture struct {
	*store.Store
	t   tester
	fs  vfs.FS
	dir string
	// log is every message that apply has announced.
	log []*state.Message
	// now, if not zero, is the time of the next commits.
	now ident.CommitTime
	// parent is nil unless this is a fork.
	parent *fixture
	// skipped is added to the time of a commit while now is zero.
	skipped ident.CommitTime
}

func fresh(t tester) *fixture { return open(t, vfs.NewMem()) }

func open(t tester, fs vfs.FS) *fixture {
	t.Helper()
	f := &fixture{t: t, fs: fs, dir: dir}
	f.open()
	t.Cleanup(func() {
		if f.Store != nil {
			_ = f.Close() // some tests end with a store that has failed
		}
	})
	return f
}

// onDisk is a store on the real file system.
func onDisk(t testing.TB) *fixture {
	f := &fixture{t: t, fs: vfs.Default, dir: t.TempDir()}
	f.open()
	t.Cleanup(f.close)
	return f
}

func (f *fixture) open() {
	f.t.Helper()
	var err error
	f.Store, err = store.Open(host.Host{FS: f.fs}, f.dir, quiet)
	check(f.t, err)
}

func (f *fixture) close() {
	f.t.Helper()
	s := f.Store
	f.Store = nil
	check(f.t, s.Close())
}

func (f *fixture) flush() { check(f.t, f.Flush()) }

func (f *fixture) reopen() {
	f.close()
	f.open()
}

// move carries on in an empty store that has installed this one's snapshot.
func (f *fixture) move() {
	snapshot := f.export()
	f.close()
	f.fs = vfs.NewMem()
	f.open()
	f.install(snapshot)
}

// fork is closed with the test, unless that has set its Store to nil.
func (f *fixture) fork(node string) (*fixture, *store.Fork) {
	f.t.Helper()
	fork, err := f.Fork(node, func() {})
	check(f.t, err)
	forked := &fixture{Store: fork.Store, t: f.t, fs: f.fs, log: slices.Clone(f.log), now: f.now, parent: f}
	f.t.Cleanup(func() {
		if forked.Store != nil {
			check(f.t, fork.Close())
		}
	})
	return forked, fork
}

// interruption is something that may happen between commits and must not show.
type interruption struct {
	name string
	do   func(*fixture)
}

func (i interruption) GoString() string { return i.name }

var interruptions = []interruption{
	{"none", func(*fixture) {}},
	{"flush", (*fixture).flush},
	{"reopen", (*fixture).reopen},
	{"snapshot", (*fixture).move},
}

func (f *fixture) export() []byte {
	f.t.Helper()
	stream, size, err := f.Export()
	check(f.t, err)
	snapshot, err := io.ReadAll(stream)
	check(f.t, err)
	check(f.t, stream.Close())
	same(f.t, "size of the snapshot", size, int64(len(snapshot)))
	return snapshot
}

func (f *fixture) install(snapshot []byte) (replaced bool) {
	f.t.Helper()
	check(f.t, f.Receive(bytes.NewReader(snapshot)))
	replaced, err := f.Install()
	check(f.t, err)
	return replaced
}

// commit applies commands as the next commit, whose time is f.now, or else its index in seconds.
func (f *fixture) commit(commands ...entry.Command) []state.Event {
	f.t.Helper()
	index := f.Head().Index + 1
	commit := entry.Commit{Time: f.now, Commands: commands}
	if f.now == 0 {
		commit.Time = ident.CommitTime(index)*1000 + f.skipped
	}
	applied, err := f.Apply(index, commit)
	check(f.t, err)
	for _, event := range applied.Events {
		if m, ok := event.(*state.Message); ok {
			f.log = append(f.log, m)
		}
	}
	return applied.Events
}

// ship commits entries as the next of their origin.
func (f *fixture) ship(origin ident.Origin, entries ...entry.Entry) {
	f.t.Helper()
	f.commit(batch(origin, f.Origin(origin.Incarnation).AppliedThrough+1, entries...))
}

func (f *fixture) digest() state.Digest {
	f.t.Helper()
	digest, err := f.Digest()
	check(f.t, err)
	return digest
}

func (f *fixture) record(topic string) store.Record {
	f.t.Helper()
	record, err := f.Record(topic)
	check(f.t, err)
	return record
}

func (f *fixture) message(p ident.Position) *state.Message {
	f.t.Helper()
	messages, err := f.Messages([]ident.Position{p})
	check(f.t, err)
	return messages[0]
}

// wholeHistory is the scan of all that a topic had when the log ended at through.
func wholeHistory(through ident.Position) entry.Scan {
	return entry.Scan{At: through, Pending: true, Replays: true, Token: token.Token{ReplayEnd: through}}
}

func (f *fixture) history(topic string) []*state.Message {
	scan := wholeHistory(f.Head().Position)
	scan.Token = scan.Token.Advance(f.Retention().Trimmed.Position)
	return f.historyFrom(topic, scan)
}

func (f *fixture) historyFrom(topic string, scan entry.Scan) (messages []*state.Message) {
	f.t.Helper()
	for scan.Pending {
		page, err := f.Replay([]string{topic}, scan, false)
		check(f.t, err)
		if page.Next == scan {
			f.t.Fatalf("history of %q is stuck at %+v", topic, scan)
		}
		messages, scan = append(messages, messagesOf(page)...), page.Next
	}
	return messages
}

func messagesOf(page state.ReplayPage) (messages []*state.Message) {
	for _, item := range page.Items {
		messages = append(messages, item.Message)
	}
	return messages
}

func batch(origin ident.Origin, first ident.Seq, entries ...entry.Entry) entry.Batch {
	b := entry.Batch{Origin: origin, First: first}
	for _, e := range entries {
		b.Add(e.Append(nil))
	}
	return b
}

func publish(topic, payload string, version ident.Version) entry.Entry {
	return entry.Entry{Version: version, Client: "device", Op: &entry.Publish{Topic: topic, QoS: 1, Payload: []byte(payload)}}
}

// put is a delete if value is empty.
func put(topic, value string, version ident.Version) entry.Entry {
	e := publish(topic, value, version)
	e.Op.(*entry.Publish).Retain = true
	return e
}

// sameMessages is same for long lists, which cmp is slow to compare.
func sameMessages(t tester, what string, want, got []*state.Message) {
	t.Helper()
	for i := range min(len(want), len(got)) {
		w, g := want[i], got[i]
		if w.Position != g.Position || w.Stamp != g.Stamp || w.Topic != g.Topic || !bytes.Equal(w.Payload, g.Payload) {
			t.Fatalf("%s: message %d is position %d on %q, want position %d on %q with its stamp and payload",
				what, i, g.Position, g.Topic, w.Position, w.Topic)
		}
	}
	same(t, what+": number of messages", len(want), len(got))
}
