// Package rules is apply: how a commit changes the replicated state. An entry
// passes the origin lookup, the gap buffer and the fence, and then changes a
// session or is logged.
//
// The outcome depends on the state and the commit alone. Nothing here reads a
// clock, draws a random number, looks at configuration or walks a map.
package rules

import (
	"cmp"
	"fmt"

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

// Head is how far the machine has got.
func (m *Machine) Head() state.Head { return m.meta.Head }

// Rules is the level that the machine applies commits by.
func (m *Machine) Rules() ident.RulesLevel { return m.meta.Rules }

// Sessions counts those that have not ended.
func (m *Machine) Sessions() uint64 { return m.meta.Sessions }

// Retention is how much of the log is left.
func (m *Machine) Retention() state.Retention { return m.meta.Retention }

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

// upgrade fails on a level that this build does not know, since going on would make replicas differ.
func (m *Machine) upgrade(to ident.RulesLevel) error {
	if to > ruleset.Latest {
		return fmt.Errorf("the cluster has moved to rules level %d and this release knows level %d: run a newer braidmq", to, ruleset.Latest)
	}
	m.meta.Rules = max(m.meta.Rules, to)
	return nil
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

func (m *Machine) notify(client string, epoch ident.Epoch, change state.Change) {
	m.events = append(m.events, state.SessionEvent{Client: client, Epoch: epoch, At: m.meta.Head.Position, Change: change})
}
