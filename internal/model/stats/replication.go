package stats

import (
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// Replication is what happens to entries, from the origin log to apply.
type Replication struct {
	Origin  Origin
	Shipper Shipper
	Raft    *Raft
	Applied Applied
}

// Origin is what a node's origin logs count.
type Origin struct {
	// Ack and Commit are the time from taking an entry until it may be acknowledged, and
	// until it is applied here. Each has the oldest such entry of every batch.
	Ack, Commit meter.Latency
	// Sync is the time of each write to a log on disk.
	Sync meter.Latency
	// Waits counts the entries that waited for their writer's turn, or found the log full.
	Waits meter.Counter
}

// Shipper is what a node's shipper counts.
type Shipper struct {
	// Sent is the commands that were put on a stream to the leader, and Broken the streams that
	// ended with some of them unconfirmed.
	Sent, Broken meter.Counter
	Unconfirmed  meter.Gauge
	// Reshipped is the publishes that went again under a derived incarnation.
	Reshipped meter.Counter
}

// Raft is what a node's part in the Raft group counts.
type Raft struct {
	// Commit, Failed and Uncommitted are of the commits that this node has proposed as leader.
	Commit      meter.Latency
	Failed      meter.Counter
	Uncommitted meter.Gauge
	// Append is the time of each write to the Raft log, and Apply that of each commit.
	Append, Apply                 meter.Latency
	Leaders                       meter.Counter
	SnapshotsTaken, SnapshotsSent meter.Counter
}

// Applied sums the tallies of the commits that a node has applied.
type Applied [state.Outcomes]meter.Counter

// Add takes one commit's.
func (a *Applied) Add(counts *state.OutcomeCounts) {
	for outcome, n := range counts {
		a[outcome].Add(n)
	}
}

// Replica is how a node's replication stands at one moment, beyond its status.
type Replica struct {
	Leads, DiskFull bool
	// Queued is the bytes that the origin log has neither shipped nor written.
	Queued meter.Queue
	// Unapplied is its entries. They have a limit only while it is in memory.
	Unapplied meter.Queue
	Pacing    Pacing
}

// Pacing is how a node's write path is shared at one moment.
type Pacing struct {
	// Writers counts those that wait for their turn.
	Writers int
	// Window is the cost of the entries that are shipped and not applied.
	Window meter.Queue
}
