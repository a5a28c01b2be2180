// Package limits names the bound of every queue and cache. A full queue pushes
// back on its sender; none of these limits drops an acknowledged message.
package limits

// Sizes.
const (
	KiB = 1 << 10
	MiB = 1 << 20
	GiB = 1 << 30
)

// SealedOrigins is how many origins that ended without a loss are kept in memory and listed.
const SealedOrigins = 100

// Origin log and shipping.
const (
	// BatchBytes is where a batch, and a commit, is cut. A larger entry goes alone.
	BatchBytes = 256 * KiB
	// CommandBytes bounds a forwarded command: MQTT's largest packet, in a batch.
	CommandBytes = 260 * MiB
	// UnshippedBytes bounds what an origin log holds in memory.
	UnshippedBytes = 4 * MiB
	// UnappliedEntries keeps a node from running far ahead of its own apply.
	UnappliedEntries = 1 << 18
	// SpareDiskBytes is what an origin log leaves free for the store, on a disk of 1 GiB or more.
	SpareDiskBytes = 128 * MiB
	// OriginSegmentBytes is where an origin log starts a new file, at the latest.
	OriginSegmentBytes = 8 * MiB
	// BatchesInFlight bounds one shipper's unconfirmed batches, and
	// PartialBatchesInFlight is how many may be unapplied before the next must be full.
	BatchesInFlight        = 16
	PartialBatchesInFlight = 2
	// TimedBatches bounds the unapplied batches whose latency is being measured.
	TimedBatches = 1024
)

// Consensus.
const (
	// Voters is the most voters a cluster has. Further nodes do not vote.
	Voters = 5
	// CommitsInFlight bounds the leader's uncommitted tail. It must stay far
	// below TrailingCommits, or a deposed leader could be sent the same snapshot
	// for ever (hashicorp/raft#697).
	CommitsInFlight = 32
	// CommitsPerRequest bounds what one Raft request carries to a follower.
	CommitsPerRequest = 16
	// TrailingCommits is the fewest commits that compaction leaves.
	TrailingCommits = 128
	// SnapshotBytes is how much Raft log lies between snapshots, and
	// TrailingSnapshots is how many such stretches are kept for slow followers.
	SnapshotBytes     = 32 * MiB
	TrailingSnapshots = 2
	// RaftSegmentBytes is the size of each file of the Raft log. It is part of the stored format.
	RaftSegmentBytes = 2 * MiB
	// SpareRaftSegments is how many trimmed files are kept to be written again: a little more than one compaction frees.
	SpareRaftSegments = SnapshotBytes * 5 / 4 / RaftSegmentBytes
	// RaftCacheBytes bounds the newest commits kept in memory.
	RaftCacheBytes = 16 * MiB
)

// Store.
const (
	// SegmentBytes is where the cluster log starts a new file.
	SegmentBytes = 8 * MiB
	// UnflushedBytes is how much changed state starts a flush. Apply waits at MostUnflushedBytes.
	UnflushedBytes     = 16 * MiB
	MostUnflushedBytes = 2 * UnflushedBytes
	// BlockCacheBytes and MemTableBytes size Pebble.
	BlockCacheBytes = 32 * MiB
	MemTableBytes   = 8 * MiB
	// UnmatchedBytes bounds what is remembered of the names that wildcard filters do not match, for each of two tables.
	UnmatchedBytes = 8 * MiB
	// PageMessages and PageBytes bound one read. A larger message comes alone.
	PageMessages = 1024
	PageBytes    = 256 * KiB
	// LargeBytes bounds the larger messages that are kept for their next reader, and
	// LargeReads how many of them are read from disk at once.
	LargeBytes = 32 * MiB
	LargeReads = 4
)

// Retention.
const (
	// PlanMessages bounds the part of the log that the leader sweeps at a time.
	PlanMessages = 1 << 18
	// SweepKeys and SweepBytes bound what one sweep has apply write.
	SweepKeys  = 1024
	SweepBytes = 1 * MiB
	// CarriedMessages and CarriedBytes bound one owner's quota, and so the work of freeing it.
	CarriedMessages = 10_000
	CarriedBytes    = 64 * MiB
)

// A node's clients together.
const (
	// UnauthenticatedSockets bounds the MQTT sockets that have yet to authenticate. HTTPSockets and PeerSockets
	// bound all those of the HTTP API and of the cluster port.
	UnauthenticatedSockets = 16384
	HTTPSockets            = 8192
	PeerSockets            = 2048
	// InboundBytes bounds the packets over SmallPacketBytes that are on their way to the origin log,
	// most of them in files, and apart from them the HTTP bodies. GreetingBytes bounds such
	// CONNECTs, in memory. A larger one goes alone.
	InboundBytes        = 256 * MiB
	ConnectPacketsBytes = 32 * MiB
	SmallPacketBytes    = 16 * KiB
	// SpareWriters bounds the goroutines that are kept for the next connection with something to send.
	SpareWriters = 256
	// BlockedHandshakes bounds the TLS handshakes that go on without a slot, since they have held one for long.
	BlockedHandshakes = 16
	// ConnectsInFlight bounds a node's connects that are on their way through the log.
	ConnectsInFlight = 256
	// HashingBytes bounds the memory of the password checks under way.
	HashingBytes = 256 * MiB
	// RulesFileBytes bounds a file of passwords, ACLs, keys or certificates.
	RulesFileBytes = 256 * MiB
)

// One MQTT connection.
const (
	// ConnectBytes is above a CONNECT whose five fields all have MQTT's greatest length.
	ConnectBytes = 512 * KiB
	// PropertyBytes bounds a message's properties, of which each subscriber gets a copy.
	PropertyBytes = 256 * KiB
	// FilterBytes bounds a session's filters together. Each level counts as LevelBytes more.
	FilterBytes = 16 * MiB
	LevelBytes  = 16
	// Window bounds the deliveries that await the client's acknowledgement.
	Window = 1024
	// GroupWindow is how many of them may be one shared group's, so that a member
	// does not take work long before it can do it.
	GroupWindow = 128
	// SharedSubscriptions bounds the groups of one session, all of which apply deals
	// out anew when it connects or leaves.
	SharedSubscriptions = 256
	// UnboundBytes bounds the deliveries that wait for a QoS 2 binding to commit.
	UnboundBytes = 1 * MiB
	// Uncommitted bounds the deliveries that await a client's commit. UnreadBytes and
	// CommitPatience, in seconds, are its terms unless it names others.
	Uncommitted          = 8192
	UnreadBytes          = 8 * MiB
	CommitTimeoutSeconds = 60
	// CommitBytes bounds one commit, and ProducerNameBytes the name of a producer or an instance.
	CommitBytes       = 1 * MiB
	ProducerNameBytes = 256
	// Filters bounds those of one SUBSCRIBE or UNSUBSCRIBE.
	Filters = 4096
	// TopicAliases bounds the topic aliases in each direction.
	TopicAliases = 256
	// Unanswered bounds the client's packets that await the broker's answer.
	Unanswered = 8192
	// LiveBytes bounds the deliveries queued in memory. Past it they are read
	// back from the store.
	LiveBytes = 1 * MiB
	// WriteBytes is how much output gathers before it is written.
	WriteBytes = 32 * KiB
)

// The HTTP API.
const (
	// Requests bounds the reads and writes under way, and Streams the open streams.
	Requests = 4096
	Streams  = 1024
	// HeaderBytes bounds a request's line and header. It has room for the longest topic, escaped.
	HeaderBytes = 256 * KiB
	// StreamFilters bounds the filters of one stream.
	StreamFilters = 64
	// BodyBytes bounds the memory for merging the bodies of patches. A larger one goes alone.
	// Bodies and merges of up to SmallBodyBytes are not counted, so that a few slow uploads do not
	// hold up every write.
	BodyBytes      = 64 * MiB
	SmallBodyBytes = 16 * KiB
	// AnswerBytes likewise bounds the values and pages that wait for their readers.
	AnswerBytes = 256 * MiB
	// RetryBytes bounds what one write of a record may send again after conflicts.
	RetryBytes = 32 * MiB
)
