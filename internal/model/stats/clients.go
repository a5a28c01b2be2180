// Package stats lists what a node counts about its clients and its replication. The parts of the
// node fill these structs, and the metrics and the $SYS topics read them. None of it is replicated.
package stats

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// Clients is what the MQTT server counts.
type Clients struct {
	// Sockets is those that were opened, and Connects the CONNECT packets read from them.
	Sockets, Connects meter.Counter
	// Refused is the sockets that got no session, and Ended those that had one.
	Refused, Ended Disconnects
	// Logins is the CONNECTs whose credentials are being checked, or wait for that.
	Logins meter.Gauge
	// Connect is the time from an accepted CONNECT until its session is committed.
	Connect meter.Latency

	In, Out Traffic
	// Denied is the publishes that were not allowed, Skipped those that came while their
	// connection was ending, and Paced those that waited for the limit on their rate.
	Denied, Skipped, Paced meter.Counter
	DeniedWills            meter.Counter
	// UnansweredWaits counts the times that reading waited for a client's earlier packets to be answered.
	UnansweredWaits meter.Counter

	// Subscriptions and Shared are those of the connected clients.
	Subscriptions, Shared meter.Gauge
	RefusedFilters        meter.Counter

	// Resent is the deliveries with DUP, and Inflight those that are not yet complete.
	Resent   meter.Counter
	Inflight meter.Gauge
	Dropped  Drops
	// Lost is the owed messages that retention has dropped, and Expired the sessions, of any node's clients.
	Lost, Expired meter.Counter
	// Age is that of the first message of each run of deliveries.
	Age meter.Latency
	// Stalls counts the times that a connection has let go of its messages.
	Stalls meter.Counter
	// Read is the time of each read of the store for a connection.
	Read meter.Latency
}

// Traffic is what goes one way. Messages are PUBLISH packets, and Payload is their payloads' bytes.
type Traffic struct{ Bytes, Packets, Messages, Payload meter.Counter }

// Disconnects counts by entry.Departure.
type Disconnects [entry.NodeLost + 1]meter.Counter

// Drop is why a message that matches a subscription is not sent.
type Drop uint8

// The drops.
const (
	Expired Drop = iota
	// Denied is by the subscriber's rights.
	Denied
	TooLarge
	// Offline and Superseded are at QoS 0: from before the connection, and a retained write that has lost.
	Offline
	Superseded
)

var dropNames = [...]string{Expired: "expired", Denied: "denied", TooLarge: "too-large", Offline: "offline", Superseded: "superseded"}

func (d Drop) String() string { return dropNames[d] }

// Drops counts by Drop.
type Drops [len(dropNames)]meter.Counter

// Load is what a node's clients hold at one moment, and how often they have met a limit.
type Load struct {
	Connections, Replays meter.Queue
	// Inbound and Greetings are in bytes.
	Inbound, ConnectPackets          meter.Queue
	InboundWaits, ConnectPacketWaits uint64
	Hub                              Hub
	Passwords, Connects              meter.Admission
}

// Hub is how the dispatcher stands.
type Hub struct {
	Connections, MostConnections int
	// Bytes is what all inboxes hold, and Overflows how often one was full.
	Bytes     int
	Overflows uint64
}
