// Package nemesis injects the faults and overloads of a chaos run. Its seed decides their kinds, durations and victims,
// though not which node leads at the time. Start reading at Nemesis.Run.
package nemesis

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/clustertest/internal/workload"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// Nemesis injects faults into one cluster of three nodes. Use it on the test's goroutine.
type Nemesis struct {
	// Faults lists what has been injected, in the order in which it began.
	Faults []history.Fault

	t       testing.TB
	cluster *testcluster.Cluster
	now     func() history.Time
	loads   *workload.Loads
	// The loads have their own random source, so that they do not change which faults a seed gives.
	random, loadRandom *rand.Rand
	// nextPause is how long to wait before the next plan's fault.
	nextPause time.Duration
}

// New returns a Nemesis for a cluster that was started with Options.Faults.
func New(t testing.TB, c *testcluster.Cluster, now func() history.Time, seed uint64) *Nemesis {
	return &Nemesis{t: t, cluster: c, now: now, random: rand.New(rand.NewPCG(seed, 1)), loadRandom: rand.New(rand.NewPCG(seed, 2))}
}

// plan is a fault, a load, or both. A nested fault begins and ends while the first fault lasts.
type plan struct {
	kind, nested kind
	load         workload.Load
	duration     time.Duration
	// sameNode aims the nested fault at the first fault's victim.
	sameNode bool
}

// initialPlans cover every kind of fault and load in little time. The first makes an island, and then kills that node
// while it holds unshipped entries.
var initialPlans = []plan{
	{kind: partition, duration: 3500 * time.Millisecond, nested: kill, sameNode: true, load: workload.ResumeStorm},
	{kind: oneWay, duration: 2500 * time.Millisecond, load: workload.RetainedStorm},
	{kind: flap, duration: 2 * time.Second, load: workload.ReconnectStorm},
	{kind: pause, duration: 1500 * time.Millisecond, nested: restart, load: workload.Flood},
	{kind: wipe},
	{kind: killAll, load: workload.LargeMessages},
}

// The loads are light during initialPlans, which must be quick, and heavier afterwards.
const (
	initialScale = 1
	laterScale   = 10
)

// Run injects every kind of fault once, and then random faults until length has passed. It leaves the cluster healthy.
func (n *Nemesis) Run(loads *workload.Loads, length time.Duration) {
	n.t.Helper()
	n.loads = loads
	end := n.now() + length
	for _, i := range n.random.Perm(len(initialPlans)) {
		n.runPlan(initialPlans[i], initialScale)
	}
	for lastLog := n.now(); n.now() < end; {
		if n.now()-lastLog > 2*time.Minute {
			lastLog = n.now()
			n.t.Logf("after %s: %s", lastLog.Round(time.Second), n.Summary())
		}
		n.runPlan(n.addRandomLoad(n.randomPlan()), laterScale)
	}
}

func (n *Nemesis) randomPlan() plan {
	p := plan{kind: pick(n, kill, kill, pause, pause, partition, partition, oneWay, oneWay, flap, restart, wipe, killAll), duration: n.upTo(3 * time.Second)}
	if n.random.IntN(3) == 0 { // long enough for an island, and for a node to be declared lost
		p.duration = 3*time.Second + n.upTo(7*time.Second)
	}
	if n.random.IntN(5) >= 2 {
		return p
	}
	switch p.kind {
	case partition, oneWay, flap:
		p.nested, p.sameNode = pick(n, kill, kill, pause, restart, killAll), n.random.IntN(2) == 0
	case kill, restart:
		p.nested = pick(n, kill, pause, partition, oneWay)
	case pause: // a paused node cannot be told to cut its links
		p.nested = pick(n, kill, pause, restart)
	default: // a wipe together with another fault could destroy a majority's data
	}
	return p
}

// addRandomLoad gives half of the plans a load, and removes the fault from a third of those.
func (n *Nemesis) addRandomLoad(p plan) plan {
	load := workload.AllLoads[n.loadRandom.IntN(len(workload.AllLoads))]
	switch n.loadRandom.IntN(6) {
	case 0:
		return plan{load: load, duration: p.duration}
	case 1, 2:
		p.load = load
	}
	return p
}

// runPlan carries out a plan, and waits until all nodes are ready and vote again.
func (n *Nemesis) runPlan(p plan, scale int) {
	n.t.Helper()
	leader := n.cluster.Leader()
	victim, first := pick(n, append([]*testcluster.Node{leader}, n.cluster.Nodes...)...), len(n.Faults)
	second, nestedDuration := pick(n, n.cluster.Running(victim)...), n.upTo(p.duration/3+1)
	if p.sameNode {
		second = victim
	}
	endLoad := n.startLoad(p, victim, scale)
	time.Sleep(n.nextPause) // so that the clients have reconnected, and they and the load have work in flight
	if p.kind == "" {
		time.Sleep(p.duration)
	} else {
		n.inject(p.kind, victim, leader, p.duration, func() {
			if p.nested != "" {
				n.inject(p.nested, second, leader, nestedDuration, func() {})
			}
		})
	}
	endLoad()
	n.cluster.AwaitSettled()
	for i := first; i < len(n.Faults); i++ {
		n.Faults[i].Recovered = n.now()
	}
	n.nextPause = 300*time.Millisecond + n.upTo(500*time.Millisecond)
}

// startLoad starts a plan's load on the victim or on another node. The load is recorded without Nodes, because it
// touches no process or link and so excuses no violation.
func (n *Nemesis) startLoad(p plan, victim *testcluster.Node, scale int) (end func()) {
	if p.load == "" {
		return func() {}
	}
	i, target := len(n.Faults), victim
	if n.loadRandom.IntN(2) == 0 {
		target = n.cluster.Nodes[n.loadRandom.IntN(len(n.cluster.Nodes))]
	}
	n.Faults = append(n.Faults, history.Fault{Kind: string(p.load), Began: n.now(), Detail: "on " + target.Name})
	stop := n.loads.Start(p.load, target, scale)
	return func() {
		stop()
		n.Faults[i].Ended = n.now()
	}
}

// inject begins a fault, waits for duration, calls meanwhile, and ends the fault.
func (n *Nemesis) inject(k kind, victim, leader *testcluster.Node, duration time.Duration, meanwhile func()) {
	n.t.Helper()
	i, f := len(n.Faults), history.Fault{Kind: string(k), Began: n.now(), Nodes: []string{victim.Name}, Detail: victim.Name, Wiped: k == wipe}
	if victim == leader {
		f.Detail += " (leader)"
	}
	n.Faults = append(n.Faults, f)
	end := n.begin(k, victim, &n.Faults[i])
	if k == flap {
		n.flap(victim, duration)
	} else {
		time.Sleep(duration)
	}
	meanwhile()
	end()
	n.Faults[i].Ended = n.now()
}

// Summary counts the faults and loads by kind.
func (n *Nemesis) Summary() string {
	counts, faults, overlapping, lastEnd := map[string]int{}, 0, 0, history.Time(0)
	for _, f := range n.Faults {
		counts[f.Kind]++
		if slices.Contains(kinds, kind(f.Kind)) {
			if lastEnd > f.Began {
				overlapping++
			}
			faults, lastEnd = faults+1, max(lastEnd, f.Ended)
		}
	}
	tally := fmt.Sprintf("%d faults, %d of them during another:", faults, overlapping)
	for _, k := range kinds {
		tally += fmt.Sprintf(" %s=%d", k, counts[string(k)])
	}
	tally += "; loads:"
	for _, load := range workload.AllLoads {
		tally += fmt.Sprintf(" %s=%d", load, counts[string(load)])
	}
	return tally
}

func (n *Nemesis) upTo(limit time.Duration) time.Duration {
	return time.Duration(n.random.Int64N(int64(limit)))
}

func pick[T any](n *Nemesis, choices ...T) T { return choices[n.random.IntN(len(choices))] }
