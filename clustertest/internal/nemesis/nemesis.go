// Package nemesis does the harm in a chaos run. Its seed decides the kinds, the
// lengths and the victims; which node leads at the time is up to the cluster.
package nemesis

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/internal/clustertest"
)

// Nemesis harms one cluster of three, on the test's goroutine.
type Nemesis struct {
	// Faults is what it has done, in the order in which that began.
	Faults []history.Fault

	t       testing.TB
	cluster *clustertest.Cluster
	now     func() history.Time
	dice    *rand.Rand
}

// New needs a cluster that was started with Options.Faults.
func New(t testing.TB, c *clustertest.Cluster, now func() history.Time, seed uint64) *Nemesis {
	return &Nemesis{t: t, cluster: c, now: now, dice: rand.New(rand.NewPCG(seed, 1))}
}

// plan is a fault, and perhaps another that comes and goes while it lasts.
type plan struct {
	kind, inner kind
	hold        time.Duration
	// same aims the inner fault at the same node.
	same bool
}

// opening has every kind, in little time. Its partition makes an island, and then
// kills the node that holds what it could not ship.
var opening = []plan{
	{kind: partition, hold: 3500 * time.Millisecond, inner: kill, same: true},
	{kind: oneWay, hold: 2500 * time.Millisecond},
	{kind: flap, hold: 2 * time.Second},
	{kind: pause, hold: 1500 * time.Millisecond, inner: restart},
	{kind: wipe},
	{kind: killAll},
}

// Run does every kind of fault once, and goes on until length has passed. It leaves the cluster whole.
func (n *Nemesis) Run(length time.Duration) {
	n.t.Helper()
	end := n.now() + length
	for _, i := range n.dice.Perm(len(opening)) {
		n.round(opening[i])
	}
	for told := n.now(); n.now() < end; {
		if n.now()-told > 2*time.Minute {
			told = n.now()
			n.t.Logf("after %s: %s", told.Round(time.Second), n.Tally())
		}
		n.round(n.draw())
	}
}

func (n *Nemesis) draw() plan {
	p := plan{kind: pick(n, kill, kill, pause, pause, partition, partition, oneWay, oneWay, flap, restart, wipe, killAll), hold: n.upTo(3 * time.Second)}
	if n.dice.IntN(3) == 0 { // long enough for an island, and for a node to be declared lost
		p.hold = 3*time.Second + n.upTo(7*time.Second)
	}
	if n.dice.IntN(5) >= 2 {
		return p
	}
	switch p.kind {
	case partition, oneWay, flap:
		p.inner, p.same = pick(n, kill, kill, pause, restart, killAll), n.dice.IntN(2) == 0
	case kill, restart:
		p.inner = pick(n, kill, pause, partition, oneWay)
	case pause: // a paused node takes no orders about its links
		p.inner = pick(n, kill, pause, restart)
	default: // a wipe beside another fault could take the majority's data
	}
	return p
}

// round carries out a plan, and waits until the cluster is whole: all nodes vote and have caught up.
func (n *Nemesis) round(p plan) {
	n.t.Helper()
	leader := n.cluster.Leader()
	victim, first := pick(n, append([]*clustertest.Node{leader}, n.cluster.Nodes...)...), len(n.Faults)
	second, innerHold := pick(n, n.cluster.Running(victim)...), n.upTo(p.hold/3+1)
	if p.same {
		second = victim
	}
	n.inflict(p.kind, victim, leader, p.hold, func() {
		if p.inner != "" {
			n.inflict(p.inner, second, leader, innerHold, func() {})
		}
	})
	n.cluster.AwaitSettled()
	for i := first; i < len(n.Faults); i++ {
		n.Faults[i].Recovered = n.now()
	}
	time.Sleep(300*time.Millisecond + n.upTo(500*time.Millisecond)) // clients find their way back, and have work under way
}

// inflict holds a fault, calls meanwhile, and ends it.
func (n *Nemesis) inflict(k kind, victim, leader *clustertest.Node, hold time.Duration, meanwhile func()) {
	n.t.Helper()
	i, f := len(n.Faults), history.Fault{Kind: string(k), Began: n.now(), Nodes: []string{victim.Name}, Detail: victim.Name, Wiped: k == wipe}
	if victim == leader {
		f.Detail += " (leader)"
	}
	n.Faults = append(n.Faults, f)
	end := n.begin(k, victim, &n.Faults[i])
	if k == flap {
		n.flap(victim, hold)
	} else {
		time.Sleep(hold)
	}
	meanwhile()
	end()
	n.Faults[i].Ended = n.now()
}

// Tally counts the faults by kind.
func (n *Nemesis) Tally() string {
	counts, overlapping := map[string]int{}, 0
	for i, f := range n.Faults {
		if counts[f.Kind]++; slices.ContainsFunc(n.Faults[:i], func(earlier history.Fault) bool { return earlier.Ended > f.Began }) {
			overlapping++
		}
	}
	tally := fmt.Sprintf("%d faults, %d of them during another:", len(n.Faults), overlapping)
	for _, k := range kinds {
		tally += fmt.Sprintf(" %s=%d", k, counts[string(k)])
	}
	return tally
}

func (n *Nemesis) upTo(limit time.Duration) time.Duration {
	return time.Duration(n.dice.Int64N(int64(limit)))
}

func pick[T any](n *Nemesis, choices ...T) T { return choices[n.dice.IntN(len(choices))] }
