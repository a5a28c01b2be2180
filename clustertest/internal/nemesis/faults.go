package nemesis

import (
	"time"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

type kind string

const (
	kill      kind = "kill"
	killAll   kind = "kill-all"
	restart   kind = "restart"
	pause     kind = "pause"
	wipe      kind = "wipe"
	partition kind = "partition"
	oneWay    kind = "one-way"
	flap      kind = "flap"
)

var kinds = []kind{kill, killAll, restart, pause, wipe, partition, oneWay, flap}

// begin starts a fault, fills in the details of f, and returns the function that ends the fault.
func (n *Nemesis) begin(k kind, victim *testcluster.Node, f *history.Fault) (end func()) {
	n.t.Helper()
	c, start := n.cluster, func() { victim.Start() }
	switch k {
	case kill:
		victim.Kill()
		return start
	case restart:
		victim.Stop()
		return start
	case pause:
		return victim.Freeze()
	case wipe:
		victim.AwaitCommitted() // so that under --ack local the wipe loses only what the node takes from now on
		victim.Kill()
		victim.Wipe()
		return start
	case killAll:
		f.Nodes, f.Detail = n.names(), ""
		return n.killAll()
	case partition, flap:
		c.Partition(victim)
	case oneWay:
		f.Detail += n.cutOneWay(victim)
	}
	// A network fault can affect every node, because any of them may lose contact with the leader.
	f.Nodes = n.names()
	return c.Heal
}

func (n *Nemesis) names() (names []string) {
	for _, node := range n.cluster.Nodes {
		names = append(names, node.Name)
	}
	return names
}

func (n *Nemesis) killAll() (end func()) {
	for _, node := range n.cluster.Nodes {
		node.Freeze() // so that all stop at the same moment, although Kill waits for each exit
	}
	for _, node := range n.cluster.Nodes {
		node.Kill()
	}
	return func() {
		for _, i := range n.random.Perm(len(n.cluster.Nodes)) {
			n.cluster.Nodes[i].Start()
		}
	}
}

// cutOneWay holds back either the victim's inbound or its outbound traffic, on both of its links or on one.
func (n *Nemesis) cutOneWay(victim *testcluster.Node) (detail string) {
	inbound, single := n.random.IntN(2) == 0, n.random.IntN(3) == 0
	peer, peers := pick(n, n.cluster.Nodes...), "the others"
	single = single && peer != victim
	if single {
		peers = peer.Name
	}
	n.cluster.Cut(func(from, to *testcluster.Node) bool {
		if inbound {
			from, to = to, from
		}
		return from == victim && (!single || to == peer)
	})
	if inbound {
		return " does not hear " + peers
	}
	return " is not heard by " + peers
}

// flap alternately heals and cuts the victim's links, and leaves them cut.
func (n *Nemesis) flap(victim *testcluster.Node, length time.Duration) {
	for length > 0 {
		down, up := n.upTo(min(length, 2500*time.Millisecond)), 20*time.Millisecond+n.upTo(400*time.Millisecond)
		time.Sleep(down)
		n.cluster.Heal()
		time.Sleep(up)
		n.cluster.Partition(victim)
		length -= down + up
	}
}
