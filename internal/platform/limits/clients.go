package limits

// These bound all of a node's clients together.
const (
	// UnauthenticatedSockets bounds the MQTT sockets that have yet to authenticate. HTTPSockets and
	// PeerSockets bound all the sockets of the HTTP API and of the cluster port.
	UnauthenticatedSockets = 16384
	HTTPSockets            = 8192
	PeerSockets            = 2048
	// BlockedHandshakes bounds the TLS handshakes that have held a slot for too long, and go on without one.
	BlockedHandshakes = 16
	// HashingBytes bounds the memory of the password checks under way.
	HashingBytes = 256 * MiB
	// RulesFileBytes bounds a file of passwords, ACLs, keys or certificates.
	RulesFileBytes = 256 * MiB
	// ConnectsInFlight bounds the connects that are on their way through the log.
	ConnectsInFlight = 256
	// ClosingConnections bounds the connections that are cleaned up at once after their clients have left.
	ClosingConnections = 64
	// SpareWorkers bounds the idle goroutines that are kept for the next connection with something to do.
	SpareWorkers = 256
	// SubscriptionsInFlight bounds the subscriptions that apply must read or write for a node's unapplied
	// entries. A connect, SUBSCRIBE or UNSUBSCRIBE counts against it only from ManySubscriptions.
	// Sessions that exceed it on their own go one at a time, apart from the rest.
	SubscriptionsInFlight = 32768
	ManySubscriptions     = 256
	// FiltersPerLock bounds the filters that a connection adds to the hub, or removes, while dispatch waits.
	FiltersPerLock = 1024
)

// These bound a node's large packets, which are those over SmallPacketBytes.
const (
	SmallPacketBytes = 16 * KiB
	// InboundBytes bounds the large packets that are on their way to the origin log, most of them in
	// files. HTTP bodies have as much again. A packet that exceeds a bound on its own goes alone.
	InboundBytes = 256 * MiB
	// DirectBytes bounds those that are read straight into memory. The others go to a file first, and
	// LoadedBytes bounds those that have been loaded from there.
	DirectBytes = 20 * MiB
	LoadedBytes = 16 * MiB
	// ConnectPacketsBytes bounds the large CONNECT packets, which stay in memory.
	ConnectPacketsBytes = 32 * MiB
	// CachedPayloadBytes bounds the payloads over PageBytes that are kept for subscribers. The others
	// are sent from the store, a page at a time.
	CachedPayloadBytes = 32 * MiB
)

// These bound one MQTT connection.
const (
	// ConnectBytes bounds a CONNECT. It fits one whose five fields all have MQTT's greatest length.
	ConnectBytes = 512 * KiB
	// PropertyBytes bounds a message's properties, of which each subscriber gets a copy.
	PropertyBytes = 256 * KiB
	// FilterBytes bounds a session's filters together. Each level of a filter counts as LevelBytes more.
	FilterBytes = 16 * MiB
	LevelBytes  = 16
	// Filters bounds the filters of one SUBSCRIBE or UNSUBSCRIBE.
	Filters = 4096
	// Window bounds the deliveries that await the client's acknowledgement.
	Window = 1024
	// GroupWindow is how many of those may come from one shared group, so that a member does not take
	// work long before it can do it.
	GroupWindow = 128
	// SharedSubscriptions bounds the groups of one session. Apply rebalances each of them when the
	// session connects or leaves.
	SharedSubscriptions = 256
	// HeldDeliveryBytes bounds the QoS 2 deliveries that wait for their packet ids to be committed.
	HeldDeliveryBytes = 1 * MiB
	// Uncommitted bounds the deliveries that await a client's commit. UnreadBytes and
	// CommitTimeoutSeconds are the defaults for such a client's window and timeout.
	Uncommitted          = 8192
	UnreadBytes          = 8 * MiB
	CommitTimeoutSeconds = 60
	// CommitBytes bounds one commit request, and ProducerNameBytes the name of a producer or an instance.
	CommitBytes       = 1 * MiB
	ProducerNameBytes = 256
	// TopicAliases bounds the topic aliases in each direction.
	TopicAliases = 256
	// Unanswered bounds the client's packets that await the broker's answer.
	Unanswered = 8192
	// LiveBytes bounds the queued deliveries, which may also keep a few commits in memory. Past it they are read from the store.
	LiveBytes = 1 * MiB
	// WriteBytes is how much output gathers before it is written.
	WriteBytes = 32 * KiB
)

// These bound the HTTP API.
const (
	// Requests bounds the reads and writes under way, and Streams the open streams.
	Requests = 4096
	Streams  = 1024
	// WaitingReads bounds the reads of one route that wait for a turn. It is below Requests, so that
	// one busy route cannot keep out writes and the other routes.
	WaitingReads = Requests / 2
	// StartingRequests is how many requests, for each two cores, may start before other goroutines get to run.
	StartingRequests = 2
	// HeaderBytes bounds a request's line and header. It fits the longest topic, escaped.
	HeaderBytes = 256 * KiB
	// StreamFilters bounds the filters of one stream.
	StreamFilters = 64
	// BodyBytes bounds the memory for merging the bodies of patches. A larger one goes alone. Bodies and
	// merges of up to SmallBodyBytes are not counted, so that a few slow uploads do not hold up every write.
	BodyBytes      = 64 * MiB
	SmallBodyBytes = 16 * KiB
	// AnswerBytes likewise bounds the responses that wait for their clients to read them.
	AnswerBytes = 256 * MiB
	// RetryBytes bounds what one write of a record may send again after conflicts.
	RetryBytes = 32 * MiB
)
