package nemesis

import (
	"slices"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/clustertest/internal/workload"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// How heavy the loads are in the opening, which must be short, and after it.
const (
	initialScale = 1
	laterScale   = 10
)

// startLoad starts a plan's load on the victim or on another node, and returns what ends it. A load
// touches no node's process or links, so it excuses nothing in the history.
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

// addRandomLoad gives half of the plans a load, and leaves a third of those with no other fault.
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

func isLoad(f history.Fault) bool { return slices.Contains(workload.AllLoads, workload.Load(f.Kind)) }
