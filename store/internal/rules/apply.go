// Package rules implements apply: how a commit changes the replicated state.
//
// Start with Machine.Apply. Each entry of a batch passes four steps:
//
//  1. The origin lookup skips an entry that has been applied before (applyBatch).
//  2. The gap buffer keeps an entry that arrives early until those before it are applied (applyBatch).
//  3. The fence stops an old connection from acting after a newer one (admitPublish, applySessionOp).
//  4. A message is logged and its topic's record is updated (publish.go), or a session
//     changes (connect.go, sessions.go, disconnect.go).
//
// Every replica must get the same result. So no rule reads a clock, a random number or configuration, or
// depends on the order of a map. The limits that the rules use are in package ruleset.
//
// The rules return no errors, because a replica that went on after one would differ from the others. They pass each
// error to check or must, which abort the commit by a panic. Each exported function that can reach those must defer
// catchFailure, which turns that panic into its result.
package rules

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/messagelog"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/topics"
)

// Tables holds all replicated state except the message log and the topics' records and index.
type Tables interface {
	schema.Reader
	schema.Writer
}

// Machine applies commits. After an error its state is partly changed and must
// be thrown away. It is not safe for concurrent use.
type Machine struct {
	tables Tables
	topics *topics.Table
	log    *messagelog.Log
	// fork is nil unless this is the machine of an island's fork.
	fork *state.Island

	// These fields cache what the tables hold.

	meta    schema.Meta
	skips   state.Skips
	origins map[ident.Incarnation]*state.Origin
	// originsChanged means that evictOldOrigins may have work to do.
	originsChanged bool
	// payloads has each origin's staged pieces in one buffer, which the tables' rows point into, so that no
	// commit has to copy a whole message.
	payloads map[ident.Incarnation][]byte
	// fences has the epochs of each connected session, so that a publish need not read its session.
	fences map[string]fence
	// due is no later than the first timer, and zero if there is none. It is not replicated.
	due ident.RunTime

	// These fields belong to the commit that is being applied.

	// groups are those that the commit has loaded, in that order.
	groups          []*group
	groupsByPattern map[string]*group
	producer        loadedProducer
	// releasedHolds and deletedSubscriptions count work that is limited for each commit.
	releasedHolds, deletedSubscriptions int

	events  []state.Event
	counts  state.OutcomeCounts
	decoder entry.Decoder
	// unusedMessages is what newMessage has left of its last allocation.
	unusedMessages []state.Message
	// header is a reused buffer for a segment record up to its payload.
	header []byte
}

// New loads the machine whose state is in tables.
func New(tables Tables, topics *topics.Table, log *messagelog.Log) (_ *Machine, err error) {
	defer catchFailure(&err)
	m := &Machine{
		tables: tables, topics: topics, log: log,
		meta:            must(schema.GetMeta(tables)),
		skips:           must(schema.GetSkips(tables)),
		origins:         map[ident.Incarnation]*state.Origin{},
		payloads:        map[ident.Incarnation][]byte{},
		fences:          map[string]fence{},
		groupsByPattern: map[string]*group{},
	}
	m.meta.Head.Skipped = m.skips.Total()
	for _, o := range must(schema.Origins(tables)) {
		m.origins[o.Incarnation] = o
	}
	m.evictOldOrigins()
	m.findDue()
	return m, nil
}

// Apply applies the commit at index, which must be above the head's.
func (m *Machine) Apply(index ident.Index, commit entry.Commit) (_ state.Applied, err error) {
	defer catchFailure(&err)
	head := &m.meta.Head
	previous := *head
	head.Index, head.Time = index, max(head.Time, commit.Time)
	m.releasedHolds, m.deletedSubscriptions, m.counts = 0, 0, state.OutcomeCounts{}
	for _, command := range commit.Commands {
		switch c := command.(type) {
		case entry.Batch:
			m.applyBatch(c)
		case entry.Seal:
			m.seal(c)
		case entry.DeclareLost:
			m.declareLost(c)
		case entry.Tick:
			m.tick()
		case entry.Skip:
			m.skip(c, previous.Time)
		case entry.Floor:
			m.raiseFloor(c.To)
		case entry.Sweep:
			m.sweep(c)
		case entry.Delete:
			m.deleteSession(c)
		case entry.Upgrade:
			m.upgrade(c.To)
		case entry.Barrier:
		default:
			fail("no rule for command %T", c)
		}
	}
	m.saveGroups()
	m.saveProducer()
	m.topics.EndCommit()
	if m.originsChanged {
		m.evictOldOrigins()
	}
	schema.PutMeta(m.tables, m.meta)
	applied := state.Applied{Head: *head, Events: m.events, Counts: m.counts, Skipped: head.Skipped.Since(previous.Skipped)}
	m.events, m.decoder, m.unusedMessages = nil, entry.Decoder{}, nil // They point into the commit, and would keep it in memory.
	return applied, nil
}

func (m *Machine) applyBatch(b entry.Batch) {
	o := m.loadOrigin(b.Origin)
	buffered := o.Held.Count()
	m.events = slices.Grow(m.events, min(int(b.Count), len(b.Body)))
	for seq, encoded := range b.Entries() {
		switch {
		case o.Applied(seq) || o.Held.Contains(seq) || seq <= o.AppliedThrough && !o.Sealed:
			o.Duplicates++
			m.counts[state.RepeatedEntry]++
			continue
		case o.Sealed:
			o.Refused++
			m.counts[state.RefusedSealed]++
			continue
		case seq == o.AppliedThrough+1:
			m.applyEntry(o, seq, encoded)
			buffered -= m.applyBuffered(o)
		case buffered < ruleset.HeldEntries && o.HeldBytes+uint64(len(encoded)) <= ruleset.HeldBytes:
			schema.PutBuffered(m.tables, o.Incarnation, seq, bytes.Clone(encoded))
			o.Held, o.HeldBytes = o.Held.With(seq), o.HeldBytes+uint64(len(encoded))
			buffered++
			m.counts[state.HeldEntry]++
		default: // The gap buffer is full. The origin will send the entry again, after the missing ones.
			o.Refused++
			m.counts[state.RefusedFull]++
		}
		o.Highest = max(o.Highest, seq)
	}
	schema.PutOrigin(m.tables, o)
}

// applyBuffered applies the buffered entries that no longer follow a gap, and counts them.
func (m *Machine) applyBuffered(o *state.Origin) uint64 {
	if len(o.Held) == 0 || o.Held[0].First != o.AppliedThrough+1 {
		return 0
	}
	run := o.Held[:1]
	o.Held = o.Held[1:]
	for seq := run[0].First; seq <= run[0].Last; seq++ {
		encoded := must(schema.GetBuffered(m.tables, o.Incarnation, seq))
		schema.DeleteBuffered(m.tables, o.Incarnation, seq)
		o.HeldBytes -= uint64(len(encoded))
		m.applyEntry(o, seq, encoded)
	}
	return run.Count()
}

func (m *Machine) applyEntry(o *state.Origin, seq ident.Seq, encoded []byte) {
	e, err := m.decoder.Decode(encoded, o.Incarnation)
	if err != nil {
		fail("seq %d of origin %s: %w", seq, o.Origin, err)
	}
	o.AppliedThrough, o.Version = seq, max(o.Version, e.Version)
	m.meta.Head.Version = max(m.meta.Head.Version, e.Version)
	if m.fork != nil && m.forkSkips(e) {
		return
	}
	switch op := e.Op.(type) {
	case *entry.Publish:
		m.publish(e, op, seq, encoded[:len(encoded)-len(op.Payload)])
	case *entry.Release:
		m.releaseID(e, op, seq)
	case *entry.Piece:
		m.stagePiece(o, op)
	case *entry.Assemble:
		m.assemble(o, e, op, seq)
		m.dropStaged(o)
	case *entry.Evict:
		m.notify(e.Client, op.Holder, state.Evicted{})
	case *entry.Connect:
		m.connect(o, e, op)
	case *entry.StillConnected:
		m.restoreConnection(o, e, op)
	case *entry.DropWill:
		m.dropWillOf(e.Client, op.Of)
	case *entry.Missing:
		m.recordLost(o, seq)
	case *entry.Noop:
	default:
		m.applySessionOp(e)
	}
}

// upgrade raises the rules level. Under the old rules this replica would differ, so an unknown level is an error.
func (m *Machine) upgrade(to ident.RulesLevel) {
	if to > ruleset.Latest {
		fail("the cluster has moved to rules level %d and this release knows level %d: run a newer braidmq", to, ruleset.Latest)
	}
	m.meta.Rules = max(m.meta.Rules, to)
}

func (m *Machine) notify(client string, epoch ident.Epoch, change state.Change) {
	m.events = append(m.events, state.SessionEvent{Client: client, Epoch: epoch, At: m.meta.Head.Position, Change: change})
}

// Head returns how far the machine has applied the log.
func (m *Machine) Head() state.Head { return m.meta.Head }

// Rules returns the current rules level.
func (m *Machine) Rules() ident.RulesLevel { return m.meta.Rules }

// Sessions returns the number of sessions, connected or not.
func (m *Machine) Sessions() uint64 { return m.meta.Sessions }

// Retention returns how much of the log is left.
func (m *Machine) Retention() state.Retention { return m.meta.Retention }

// failure is the value of the panic that aborts a commit.
type failure struct{ err error }

func fail(format string, args ...any) { check(fmt.Errorf(format, args...)) }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// catchFailure stores the error of a failure in *err, and lets any other panic go on.
func catchFailure(err *error) {
	switch r := recover().(type) {
	case nil:
	case failure:
		*err = r.err
	default:
		panic(r)
	}
}
