package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
)

// audit checks the promises. It reads each commit's events when the first node applies
// that, and holds them against what the devices have sent and received.
type audit struct {
	*world
	// outcomes and log start at index 1 and position 1.
	outcomes []state.Applied
	log      []*state.Message
	sendings []*sending
	conns    map[ident.Epoch]*conn
	// versions has each origin's last message, and numbers each device's last that was not a repeat.
	versions    map[ident.Incarnation]ident.Version
	numbers     map[*device]ident.Number
	records     map[string]record
	lives       map[string]*clientHistory
	latestConns map[*device]latestConn
	backlogs    []*backlog
}

// sending is one try at getting a message logged.
type sending struct {
	*message
	conn *conn
	at   ident.Position
}

func newAudit(w *world) audit {
	return audit{
		world: w, conns: map[ident.Epoch]*conn{}, versions: map[ident.Incarnation]ident.Version{},
		numbers: map[*device]ident.Number{}, records: map[string]record{}, lives: map[string]*clientHistory{},
		latestConns: map[*device]latestConn{},
	}
}

// newPublish makes a publish that can be told from all others by its properties, since a delete has no payload.
func (a *audit) newPublish(c *conn, l *message) (*entry.Publish, *sending) {
	p := &entry.Publish{Topic: l.topic, QoS: l.qos, Retain: l.retain, Properties: strconv.AppendInt(nil, int64(len(a.sendings)), 10)}
	if !l.empty {
		p.Payload = []byte(l.name)
	}
	s := &sending{message: l, conn: c}
	a.sendings = append(a.sendings, s)
	return p, s
}

func (a *audit) acknowledged(s *sending) {
	switch {
	case s.at != 0:
	case s.logged == 0:
		a.fail("acknowledged means logged: %s is acknowledged to %s, and is not in the log", s.name, s.conn)
	case s.conn.device.producer:
		a.saw(numberRepeat)
	default:
		a.saw(qos2Repeat)
	}
}

func (a *audit) applied(n *node, applied state.Applied) {
	if index := int(applied.Head.Index); index <= len(a.outcomes) {
		if first := a.outcomes[index-1]; first.Head != applied.Head || !slices.EqualFunc(first.Events, applied.Events, sameEvent) {
			a.fail("replicas are identical: commit %d has another outcome on %s", index, n.name)
		}
		return
	}
	a.outcomes = append(a.outcomes, applied)
	for _, event := range applied.Events {
		switch e := event.(type) {
		case *state.Message:
			a.logged(e)
		case state.SessionEvent:
			a.sessionEvent(e, applied.Head.Time)
		case state.Fenced:
			a.note("  seq %d of %s is fenced", e.Seq, e.Origin)
			a.saw(entryFenced)
		case state.Sealed:
			a.note("  %s is sealed without %v", e.Origin, e.Lost)
			a.sawIf(len(e.Lost) > 0, gapSealed)
		}
	}
	for _, event := range applied.Events {
		if m, ok := event.(*state.Message); ok && m.Retain {
			a.checkValue(n, m.Topic)
		}
	}
	a.sawIf(slices.ContainsFunc(n.store.Origins(), func(o state.Origin) bool { return len(o.Held) > 0 }), gapOpened)
}

// sameEvent spares reflection the 256 lanes of a grant, which the digests compare.
func sameEvent(a, b state.Event) bool {
	x, _ := a.(state.SessionEvent)
	y, _ := b.(state.SessionEvent)
	if one, ok := x.Change.(state.Granted); ok {
		other, _ := y.Change.(state.Granted)
		return x.Epoch == y.Epoch && len(one.Lanes) == len(other.Lanes)
	}
	return reflect.DeepEqual(a, b)
}

func (a *audit) logged(m *state.Message) {
	i, err := strconv.Atoi(string(m.Properties))
	a.must(err)
	s := a.sendings[i]
	a.note("  position %d is %s from %s, on %s at QoS %d, retain %t, version %s", m.Position, s.name, s.conn, m.Topic, m.QoS, m.Retain, m.Stamp)
	if a.log = append(a.log, m); int(m.Position) != len(a.log) {
		a.fail("position %d follows %d", m.Position, len(a.log)-1)
	}
	// Only a device that could not know may have a message logged twice, and only at QoS 1.
	if s.at != 0 || s.logged != 0 && (s.qos != 1 || s.conn.device.producer) {
		a.fail("logged once: %s is at positions %d and %d", s.name, s.logged, m.Position)
	}
	a.sawIf(s.logged != 0, qos1Twice)
	if m.Stamp.Origin == ident.Cluster {
		a.willLogged(s, m)
	} else {
		a.checkOrder(s, m)
		a.checkLatestConn(s, m)
	}
	s.at, s.logged = m.Position, cmp.Or(s.logged, m.Position)
	a.record(m)
	for _, d := range a.backlogs {
		d.owe(m)
	}
}

func (a *audit) checkOrder(s *sending, m *state.Message) {
	if m.Stamp.Version <= a.versions[m.Stamp.Origin] {
		a.fail("a publisher's order: %s is logged after a later entry of its origin", s.name)
	}
	a.versions[m.Stamp.Origin] = m.Stamp.Version
	d := s.conn.device
	if s.logged != 0 || s.qos == 0 || !d.persistent && !d.producer {
		return
	}
	if s.number < a.numbers[d] {
		a.fail("a publisher's order: %s is first logged after %s#%d", s.name, d.name, a.numbers[d])
	}
	a.numbers[d] = s.number
}

func (a *audit) unfinished() error {
	for _, d := range a.backlogs {
		if len(d.owed) > 0 || len(d.values) > 0 {
			return fmt.Errorf("nothing goes missing: %s never gets positions %v, or the retained values at %v", d.owner, d.owed, d.values)
		}
	}
	for _, client := range slices.Sorted(maps.Keys(a.lives)) {
		if l := a.lives[client]; l.dead != nil {
			return fmt.Errorf("one will for each death: that of %s is never published", l.dead)
		} else if l.conn != nil && l.conn.abandoned {
			return fmt.Errorf("one will for each death: %s is gone, and still has its session", l.conn)
		}
	}
	return nil
}

func (a *audit) compareReplicas() {
	var first state.Digest
	for i, n := range a.nodes {
		digest, err := n.store.Digest()
		a.must(err)
		a.note("%s has digest %x at %+v", n.name, digest.Sum, digest.Head)
		if i == 0 {
			first = digest
		} else if digest != first {
			a.fail("replicas are identical: the digests of %s and %s differ", a.nodes[0].name, n.name)
		}
	}
	// The digest has only checksums of the messages, so one node reads them all back.
	n := pick(a.world, a.nodes...)
	for _, topic := range slices.Compact(slices.Clone(topics)) {
		a.checkValue(n, topic)
		a.checkHistory(n, topic)
	}
	for _, o := range n.store.Origins() {
		a.sawIf(o.Duplicates > 0, entrySkipped)
		a.sawIf(o.Refused > 0, afterSeal)
	}
}
