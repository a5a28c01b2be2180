package simulation

import (
	"fmt"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// leader stands in for Raft and the way to it: one log, which loses nothing once it is
// committed, behind a network that does what it likes.
type leader struct {
	*world
	// node is whose clock and store it decides by.
	node *node
	wire []*transmission
	// decided are its own commands for the next commit.
	decided []entry.Command
	// log has the commit with index 1 first.
	log [][]byte
}

// moveTo is an election, which ends every stream. What is on the wire may still be committed.
func (l *leader) moveTo(n *node) {
	l.note("%s leads", n.name)
	l.node = n
	for _, n := range l.nodes {
		if n.run != nil {
			n.uplink.hangUp()
		}
	}
}

// seal does to a live node what only its replacement or its removal should.
func (l *leader) seal(n *node) {
	l.decided = append(l.decided, entry.Seal{Origin: n.replicator.Origin()})
}

func (l *leader) lose(n *node) {
	l.saw(lostAlive)
	l.decided = append(l.decided, entry.DeclareLost{Origin: n.replicator.Origin()})
}

// work makes one commit of whatever has arrived.
func (l *leader) work() {
	for _, n := range l.nodes {
		l.collect(n)
	}
	now := max(ident.CommitTimeOf(l.node.wall()), l.node.store.Now())
	l.decide(now)
	commit, index := entry.BeginCommit(nil, now), ident.Index(len(l.log)+1)
	empty := len(commit)
	for _, command := range l.decided {
		commit = command.Append(commit)
	}
	for _, p := range l.arrivals() {
		l.sawIf(p.index != 0, batchRepeated)
		if commit = append(commit, p.encoded...); p.index == 0 {
			p.index = index
		}
	}
	if l.decided = nil; len(commit) > empty {
		l.log = append(l.log, commit)
		l.note("commit %d at %s:%s", index, now.Time().Format("15:04:05.000"), commands(commit))
	}
	for _, n := range l.nodes {
		if n.run != nil && !n.muted && n.uplink.confirm() && (l.healing || l.chance(30)) {
			l.note("the stream of %s fails", n.name)
			n.uplink.hangUp()
		}
	}
}

func (l *leader) collect(n *node) {
	if n.run == nil {
		return
	}
	for _, p := range n.uplink.takeSent() {
		if p.from, p.lost = n, l.chance(l.faultRates.loss); p.lost {
			l.saw(batchLost)
		} else {
			l.wire = append(l.wire, p)
		}
	}
}

// decide adds a tick if one is due, and declares lost the origins that have ended unsealed.
func (l *leader) decide(now ident.CommitTime) {
	if due := l.node.store.Due(); due != 0 && due <= now {
		l.decided = append(l.decided, entry.Tick{})
	}
	if !l.healing && !l.chance(15) {
		return
	}
	for _, o := range l.node.store.Origins() {
		runs := func(n *node) bool { return n.run != nil && n.replicator.Origin() == o.Origin }
		if !o.Sealed && !o.DeclaredLost && !slices.ContainsFunc(l.nodes, runs) {
			l.decided = append(l.decided, entry.DeclareLost{Origin: o.Origin})
		}
	}
}

// arrivals takes transmissions off the wire. One that is to be repeated stays on it, and may come much later.
func (l *leader) arrivals() (arrived []*transmission) {
	var stay []*transmission
	for _, p := range l.wire {
		if p.from.muted || l.chance(l.faultRates.delay) || p.index != 0 && !l.healing && l.chance(80) {
			stay = append(stay, p)
			continue
		}
		l.sawIf(slices.ContainsFunc(stay, func(q *transmission) bool { return q.from == p.from && q.index == 0 }), batchOvertook)
		if arrived = append(arrived, p); l.chance(l.faultRates.repeat) {
			stay = append(stay, p)
		}
	}
	l.wire = stay
	return arrived
}

// commands is a commit in the trace.
type commands []byte

func (c commands) String() (text string) {
	commit, _ := entry.DecodeCommit(c) // each node fails on an error
	for _, command := range commit.Commands {
		if b, ok := command.(entry.Batch); ok {
			text += fmt.Sprintf(" %s[%d-%d]", b.Origin, b.First, b.Last())
		} else {
			text += fmt.Sprintf(" %T%[1]v", command)
		}
	}
	return text
}
