package stats

import (
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// Replication counts what happens to entries, from the origin log to apply.
type Replication struct {
	Origin  Origin
	Shipper Shipper
	Raft    *Raft
	Applied Applied
}

// Origin is what a node's origin logs count.
type Origin struct {
	// Ack is the time from taking an entry until it may be acknowledged, and Commit until it is applied here. Both are
	// measured for the oldest entry of each batch.
	Ack, Commit meter.Latency
	// Sync is the duration of each write and fsync of an origin log.
	Sync meter.Latency
	// Waits counts the entries that waited for their writer's turn, or found the log full.
	Waits meter.Counter
}

// Shipper is what a node's shipper counts.
type Shipper struct {
	// Sent counts the commands sent to a leader, and Broken the streams to it that ended with some unconfirmed.
	Sent, Broken meter.Counter
	Unconfirmed  meter.Gauge
	// Reshipped counts the publishes that were shipped again because their origin was sealed without them.
	Reshipped meter.Counter
}

// Raft is what a node's part in the Raft group counts.
type Raft struct {
	// Commit, Failed and Uncommitted measure the commits that this node has proposed as leader.
	Commit      meter.Latency
	Failed      meter.Counter
	Uncommitted meter.Gauge
	// Append is the duration of each write to the Raft log, and Apply that of applying each commit.
	Append, Apply meter.Latency
	// Leaders counts the times that this node has learnt of a new leader.
	Leaders                       meter.Counter
	SnapshotsTaken, SnapshotsSent meter.Counter
}

// Applied has a counter for each state.Outcome, over all commits that the node has applied.
type Applied [state.Outcomes]meter.Counter

// Add adds the counts of one commit.
func (a *Applied) Add(counts *state.OutcomeCounts) {
	for outcome, n := range counts {
		a[outcome].Add(n)
	}
}

// Replica is the state of a node's replication at one moment, in addition to member.Status.
type Replica struct {
	Leads, DiskFull bool
	// Queued is the bytes in the origin log that are neither shipped nor written to disk.
	Queued meter.Queue
	// Unapplied is the entries in the origin log that are not yet applied. Only a log in memory limits them.
	Unapplied meter.Queue
	Pacing    Pacing
}

// Pacing is the state of the queue in which writers take turns to append to the origin log.
type Pacing struct {
	// Writers counts the writers that wait for their turn.
	Writers int
	// Window is the cost of the entries that are shipped and not applied.
	Window meter.Queue
}
