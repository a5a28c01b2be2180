// Package stats lists what a node counts, for the metrics and the $SYS topics. None of it is replicated.
package stats

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// Clients is what the MQTT server counts.
type Clients struct {
	// Sockets counts the sockets that were opened, and Connects the CONNECT packets that were read from them.
	Sockets, Connects meter.Counter
	// Refused counts the sockets that closed without getting a session, and Ended those that closed after having one.
	Refused, Ended Disconnects
	// Logins is the number of CONNECTs whose credentials are being checked or wait for that.
	Logins meter.Gauge
	// Connect is the time from reading a CONNECT that is accepted until its session is committed.
	Connect meter.Latency

	In, Out Traffic
	// Denied counts the publishes that were not allowed, Skipped those that came while their connection was ending, and
	// Paced those that waited for the publish rate limit.
	Denied, Skipped, Paced meter.Counter
	DeniedWills            meter.Counter
	// UnansweredWaits counts the times that reading waited for a client's earlier packets to be answered.
	UnansweredWaits meter.Counter

	// Subscriptions and Shared count the ordinary and the shared subscriptions of the connected clients.
	Subscriptions, Shared meter.Gauge
	RefusedFilters        meter.Counter

	// Resent counts the deliveries that were sent with DUP, and Inflight those that are not yet complete.
	Resent   meter.Counter
	Inflight meter.Gauge
	Dropped  Drops
	// Lost counts the owed messages that retention has dropped, and Expired the expired sessions, in the whole cluster.
	Lost, Expired meter.Counter
	// Age is the time from a message's commit until it is sent, measured for the first message of each write.
	Age meter.Latency
	// Stalls counts the times that a client took nothing for so long that its messages were released from memory.
	Stalls meter.Counter
	// Read is the duration of each read of the store for a connection.
	Read meter.Latency
}

// Traffic counts one direction. Messages counts the PUBLISH packets, and Payload the bytes of their payloads.
type Traffic struct{ Bytes, Packets, Messages, Payload meter.Counter }

// Disconnects has a counter for each entry.DisconnectReason.
type Disconnects [entry.NodeLost + 1]meter.Counter

// Drop is why a message that matches a subscription is not sent.
type Drop uint8

// These are the reasons for not sending a message.
const (
	Expired Drop = iota
	// Denied means that the subscriber may not read the message's topic.
	Denied
	TooLarge
	// Offline is for a QoS 0 message that was logged while its subscriber was not connected.
	Offline
	// Superseded is for a QoS 0 retained write that has lost to a newer one.
	Superseded
)

var dropNames = [...]string{Expired: "expired", Denied: "denied", TooLarge: "too-large", Offline: "offline", Superseded: "superseded"}

func (d Drop) String() string { return dropNames[d] }

// Drops has a counter for each Drop.
type Drops [len(dropNames)]meter.Counter

// Load is what a node's clients are using at one moment, and how often they have met a limit.
type Load struct {
	Connections, Replays meter.Queue
	// Inbound and ConnectPackets are the bytes of the large packets, and of the large CONNECTs, that are being read.
	Inbound, ConnectPackets          meter.Queue
	InboundWaits, ConnectPacketWaits uint64
	Hub                              Hub
	Passwords, Connects              meter.Admission
}

// Hub is the state of the hub, which hands applied messages to the node's connections.
type Hub struct {
	Connections, MostConnections int
	// Bytes is the size of all inboxes, and Overflows counts the times that one was full.
	Bytes     int
	Overflows uint64
}

// Replication counts what happens to entries, from the origin log to apply.
type Replication struct {
	Origin  Origin
	Shipper Shipper
	Raft    *Raft
	Applied Applied
}

// Origin is what a node's origin logs count.
type Origin struct {
	// Ack and Commit are how long each batch's oldest entry took until it could be acknowledged, and was applied here.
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
