package meter

import "github.com/braidmq/braidmq/internal/model/entry"

// Clients is what the MQTT server counts.
type Clients struct {
	// Sockets is those that were opened, and Connects the CONNECT packets read from them.
	Sockets, Connects Counter
	// Refused is the sockets that got no session, and Ended those that had one.
	Refused, Ended Departures
	// Logins is the CONNECTs whose credentials are being checked, or wait for that.
	Logins Gauge
	// Connect is the time from an accepted CONNECT until its session is committed.
	Connect Latency

	In, Out Traffic
	// Denied is the publishes that were not allowed, Skipped those that came while their
	// connection was ending, and Paced those that waited for the limit on their rate.
	Denied, Skipped, Paced Counter
	DeniedWills            Counter
	// Crowded counts the times that reading waited for a client's earlier packets to be answered.
	Crowded Counter

	// Subscriptions and Shared are those of the connected clients.
	Subscriptions, Shared Gauge
	RefusedFilters        Counter

	// Resent is the deliveries with DUP, and Inflight those that are not yet complete.
	Resent   Counter
	Inflight Gauge
	Dropped  Drops
	// Lost is the owed messages that retention has dropped, and Expired the sessions, of any node's clients.
	Lost, Expired Counter
	// Age is that of the first message of each run of deliveries.
	Age Latency
	// Stalls counts the times that a connection has let go of its messages.
	Stalls Counter
	// Read is the time of each read of the store for a connection.
	Read Latency
}

// Traffic is what goes one way. Messages are PUBLISH packets, and Payload is their payloads' bytes.
type Traffic struct{ Bytes, Packets, Messages, Payload Counter }

// Departures counts by entry.Departure.
type Departures [entry.NodeLost + 1]Counter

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
type Drops [len(dropNames)]Counter

// Load is what a node's clients hold at one moment, and how often they have met a limit.
type Load struct {
	Connections, Replays Queue
	// Inbound and Greetings are in bytes.
	Inbound, Greetings           Queue
	InboundWaits, GreetingsWaits uint64
	Hub                          Hub
	Passwords, Connects          Admission
}

// Hub is how the dispatcher stands.
type Hub struct {
	Connections, MostConnections int
	// Bytes is what all inboxes hold, and Overflows how often one was full.
	Bytes     int
	Overflows uint64
}

// Door is how the sockets of one service stand.
type Door struct {
	Sockets, Strangers Queue
	Accepted, Expelled uint64
	Handshakes         Admission
}

// Admission is how one kind of work stands that is done for clients before they are connected.
type Admission struct {
	Running, Waiting int
	// Busy counts the clients that were refused since their wait was too long, and Abandoned those that gave up first.
	Busy, Abandoned uint64
}
