// Package rules is apply: how a commit changes the replicated state. An entry
// passes the origin lookup, the gap buffer and the fence, and then changes a
// session or is logged.
//
// The outcome depends on the state and the commit alone. Nothing here reads a
// clock, draws a random number, looks at configuration or walks a map.
package rules

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Tables holds everything but the log and the topic index.
type Tables interface {
	schema.Reader
	schema.Writer
	schema.TransientWriter
}

// Topics indexes messages by topic, and knows which are late.
type Topics interface {
	Add(topic string, ref state.Ref, r *state.Retention) (late bool, previous ident.Position, err error)
	Newest(topic string) (schema.Newest, error)
}

// Log keeps the messages' bytes.
type Log interface {
	Append(head, tail []byte) (checksum uint32, err error)
	ReadOne(p ident.Position) ([]byte, error)
}

// Machine applies commits. After an error its state is partly changed and must
// be thrown away. It is not safe for concurrent use.
type Machine struct {
	tables Tables
	topics Topics
	log    Log

	// fork is nil in a replica.
	fork *state.Island

	meta    schema.Meta
	skips   state.Skips
	origins map[ident.Incarnation]*state.Origin
	// originsChanged means that there may be more sealed origins in memory than are kept.
	originsChanged bool
	peekErr        error
	// payloads has each origin's staged pieces in one buffer, which the tables' rows point into. A
	// message is thus put together a piece at a time, and no commit has to copy all of it.
	payloads map[ident.Incarnation][]byte
	// fences spares a publish from reading its session. It holds connected sessions only.
	fences map[string]fence

	// due is no later than the first timer, and zero if there is none.
	due ident.RunTime
	// groups are those that the commit has touched, in the order in which it did.
	groups          []*group
	groupsByPattern map[string]*group
	// releasedHolds counts the holds that the commit has freed, and dropped the subscriptions of sessions that it has ended.
	releasedHolds, deletedSubscriptions int

	events  []state.Event
	counts  state.OutcomeCounts
	header  []byte
	decoder entry.Decoder
}

// New loads the machine whose state is in tables.
func New(tables Tables, topics Topics, log Log) (*Machine, error) {
	meta, err := schema.GetMeta(tables)
	if err != nil {
		return nil, err
	}
	origins, err := schema.Origins(tables)
	if err != nil {
		return nil, err
	}
	skips, err := schema.GetSkips(tables)
	if err != nil {
		return nil, err
	}
	meta.Head.Skipped = skips.Total()
	m := &Machine{
		tables: tables, topics: topics, log: log, meta: meta, skips: skips,
		origins:         map[ident.Incarnation]*state.Origin{},
		payloads:        map[ident.Incarnation][]byte{},
		fences:          map[string]fence{},
		groupsByPattern: map[string]*group{},
	}
	for _, o := range origins {
		m.origins[o.Incarnation] = o
	}
	m.evictOldOrigins()
	return m, m.findDue()
}

// Apply applies the commit at index, which must be above the head's.
func (m *Machine) Apply(index ident.Index, commit entry.Commit) (state.Applied, error) {
	head := &m.meta.Head
	previous := *head
	head.Index, head.Time = index, max(head.Time, commit.Time)
	m.releasedHolds, m.deletedSubscriptions, m.counts = 0, 0, state.OutcomeCounts{}
	for _, command := range commit.Commands {
		var err error
		switch c := command.(type) {
		case entry.Batch:
			err = m.applyBatch(c)
		case entry.Seal:
			err = m.seal(c)
		case entry.Tick:
			err = m.tick()
		case entry.DeclareLost:
			err = m.declareLost(c)
		case entry.Floor:
			m.raiseFloor(c.To)
		case entry.Sweep:
			err = m.sweep(c)
		case entry.Delete:
			err = m.deleteSession(c)
		case entry.Upgrade:
			err = m.upgrade(c.To)
		case entry.Skip:
			m.skip(c, previous.Time)
		case entry.Barrier:
		default:
			err = fmt.Errorf("no rule for command %T", c)
		}
		if err != nil {
			return state.Applied{}, err
		}
	}
	if err := cmp.Or(m.saveGroups(), m.peekErr); err != nil {
		return state.Applied{}, err
	}
	if m.originsChanged {
		m.evictOldOrigins()
	}
	schema.PutMeta(m.tables, m.meta)
	applied := state.Applied{Head: *head, Events: m.events, Counts: m.counts, Skipped: head.Skipped.Since(previous.Skipped)}
	m.events, m.decoder = nil, entry.Decoder{} // which would keep the commit in memory
	return applied, nil
}

func (m *Machine) applyBatch(b entry.Batch) error {
	o, err := m.loadOrigin(b.Origin)
	if err != nil {
		return err
	}
	held := o.Held.Count()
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
			if err := m.applyEntry(o, seq, encoded); err != nil {
				return err
			}
			released, err := m.applyBuffered(o)
			if err != nil {
				return err
			}
			held -= released
		case held < ruleset.HeldEntries && o.HeldBytes+uint64(len(encoded)) <= ruleset.HeldBytes:
			schema.PutBuffered(m.tables, o.Incarnation, seq, bytes.Clone(encoded))
			o.Held, o.HeldBytes = o.Held.With(seq), o.HeldBytes+uint64(len(encoded))
			held++
			m.counts[state.HeldEntry]++
		default:
			o.Refused++ // the origin sends it again with what is missing
			m.counts[state.RefusedFull]++
		}
		o.Highest = max(o.Highest, seq)
	}
	schema.PutOrigin(m.tables, o)
	return nil
}

// applyBuffered applies the held entries that follow the mark, and counts them.
func (m *Machine) applyBuffered(o *state.Origin) (uint64, error) {
	if len(o.Held) == 0 || o.Held[0].First != o.AppliedThrough+1 {
		return 0, nil
	}
	run := o.Held[:1]
	o.Held = o.Held[1:]
	for seq := run[0].First; seq <= run[0].Last; seq++ {
		encoded, err := schema.GetBuffered(m.tables, o.Incarnation, seq)
		if err != nil {
			return 0, err
		}
		schema.DeleteBuffered(m.tables, o.Incarnation, seq)
		o.HeldBytes -= uint64(len(encoded))
		if err := m.applyEntry(o, seq, encoded); err != nil {
			return 0, err
		}
	}
	return run.Count(), nil
}

// applyEntry carries out the next entry of an origin.
func (m *Machine) applyEntry(o *state.Origin, seq ident.Seq, encoded []byte) error {
	e, err := m.decoder.Decode(encoded, o.Incarnation)
	if err != nil {
		return fmt.Errorf("seq %d of origin %s: %w", seq, o.Origin, err)
	}
	o.AppliedThrough, o.Version = seq, max(o.Version, e.Version)
	m.meta.Head.Version = max(m.meta.Head.Version, e.Version)
	if m.fork != nil && m.forkSkips(e) {
		return nil
	}
	switch op := e.Op.(type) {
	case *entry.Missing:
		m.recordLost(o, seq)
		return nil
	case *entry.Publish:
		return m.publish(e, op, seq, encoded[:len(encoded)-len(op.Payload)])
	case *entry.Piece:
		return m.stagePiece(o, op)
	case *entry.Assemble:
		return m.assemble(o, e, op, seq)
	case *entry.Release:
		return m.releaseID(e, op, seq)
	case *entry.Noop:
		return nil
	case *entry.Evict:
		m.notify(e.Client, op.Holder, state.Evicted{})
		return nil
	case *entry.Connect:
		return m.connect(o, e, op)
	case *entry.StillConnected:
		return m.restoreConnection(o, e, op)
	case *entry.DropWill:
		return m.dropWillOf(e.Client, op.Of)
	}
	return m.applySessionOp(e)
}

// upgrade fails on a level that this build does not know, since going on would make replicas differ.
func (m *Machine) upgrade(to ident.RulesLevel) error {
	if to > ruleset.Latest {
		return fmt.Errorf("the cluster has moved to rules level %d and this release knows level %d: run a newer braidmq", to, ruleset.Latest)
	}
	m.meta.Rules = max(m.meta.Rules, to)
	return nil
}

func (m *Machine) notify(client string, epoch ident.Epoch, change state.Change) {
	m.events = append(m.events, state.SessionEvent{Client: client, Epoch: epoch, At: m.meta.Head.Position, Change: change})
}

// Head is how far the machine has got.
func (m *Machine) Head() state.Head { return m.meta.Head }

// Rules is the level that the machine applies commits by.
func (m *Machine) Rules() ident.RulesLevel { return m.meta.Rules }

// Sessions counts those that have not ended.
func (m *Machine) Sessions() uint64 { return m.meta.Sessions }

// Retention is how much of the log is left.
func (m *Machine) Retention() state.Retention { return m.meta.Retention }
