package limits

// These bound the origin log and the shipper.
const (
	// BatchBytes is the size at which a batch, or a commit, is cut. A larger entry goes alone.
	BatchBytes = 256 * KiB
	// WholeBytes is the largest payload that travels in one entry, from rules level 2. A larger
	// one goes in pieces of PieceBytes, two of which fit in a batch.
	WholeBytes = BatchBytes
	PieceBytes = BatchBytes/2 - KiB
	// CommandBytes bounds a command that is sent to the leader. It fits MQTT's largest packet in a batch.
	CommandBytes = 260 * MiB
	// UnshippedBytes bounds what an origin log holds in memory.
	UnshippedBytes = 4 * MiB
	// UnappliedEntries keeps a node from running far ahead of its own apply.
	UnappliedEntries = 1 << 18
	// SpareDiskBytes is what an origin log leaves free for the store, on a disk of 1 GiB or more.
	SpareDiskBytes = 128 * MiB
	// OriginSegmentBytes is the size at which an origin log starts a new file, at the latest.
	OriginSegmentBytes = 8 * MiB
	// BatchesInFlight bounds a shipper's unconfirmed batches. A batch that is not full waits
	// while PartialBatchesInFlight are unapplied.
	BatchesInFlight        = 16
	PartialBatchesInFlight = 2
	// TimedBatches bounds the unapplied batches whose latency is being measured.
	TimedBatches = 1024
)

// These pace the writers of an origin log. They are in units of entry.Cost, which is an entry's bytes
// plus an allowance for the work of applying it.
const (
	// LeastWindowCost and MostWindowCost bound the window: what a node has shipped and not yet applied.
	LeastWindowCost = 64 * KiB
	MostWindowCost  = 16 * MiB
	// GatheredCost is how much may gather for the next batch before writers must take turns. While the
	// window is small, the limit is half the window instead.
	GatheredCost = 512 * KiB
	// TurnCost is what a writer may append in one turn.
	TurnCost = 8 * KiB
	// SpareCost may be appended beyond GatheredCost by writers that have not used up a turn.
	SpareCost = 8 * TurnCost
	// BackgroundWriters is the share, in writers, of all entries that no client waits for. The entries
	// with which new connections set up their sessions have another such share.
	BackgroundWriters = 32
)

// These bound Raft.
const (
	// Voters is the most voters that a cluster has. Further nodes do not vote.
	Voters = 5
	// CommitsInFlight bounds the leader's uncommitted tail. It must stay far below TrailingCommits,
	// or a deposed leader could be sent the same snapshot for ever (hashicorp/raft#697).
	CommitsInFlight = 32
	// CommitsPerRequest bounds what one Raft request carries to a follower.
	CommitsPerRequest = 16
	// TrailingCommits is the fewest commits that compaction leaves.
	TrailingCommits = 128
	// A snapshot is taken after each SnapshotBytes of Raft log. The log keeps TrailingSnapshots
	// times that much for slow followers.
	SnapshotBytes     = 32 * MiB
	TrailingSnapshots = 2
	// RaftSegmentBytes is the size of each file of the Raft log. It is part of the stored format.
	RaftSegmentBytes = 2 * MiB
	// SpareRaftSegments is how many trimmed files are kept for reuse: a little more than one compaction frees.
	SpareRaftSegments = SnapshotBytes * 5 / 4 / RaftSegmentBytes
	// RaftCacheBytes bounds the newest commits that are kept in memory.
	RaftCacheBytes = 16 * MiB
)

// These bound the store.
const (
	// SegmentBytes is the size at which the message log starts a new file.
	SegmentBytes = 8 * MiB
	// UnflushedBytes is how much changed state starts a flush. Apply waits at MostUnflushedBytes.
	UnflushedBytes     = 16 * MiB
	MostUnflushedBytes = 2 * UnflushedBytes
	// BlockCacheBytes and MemTableBytes size Pebble.
	BlockCacheBytes = 32 * MiB
	MemTableBytes   = 8 * MiB
	// UnmatchedBytes bounds each of the two caches of the name ranges that a wildcard filter does not match.
	UnmatchedBytes = 8 * MiB
	// PageMessages and PageBytes bound one read. A larger message comes alone.
	PageMessages = 1024
	PageBytes    = 256 * KiB
	// LargeBytes bounds the cache of messages that are larger than a page, and LargeReads how many
	// of them are read from disk at once.
	LargeBytes = 32 * MiB
	LargeReads = 4
	// SealedOrigins is how many origins that ended without a loss are kept in memory and listed.
	SealedOrigins = 100
)

// These bound retention.
const (
	// PlanMessages bounds the part of the log that the leader sweeps at a time.
	PlanMessages = 1 << 18
	// SweepKeys and SweepBytes bound what apply writes for one sweep.
	SweepKeys  = 1024
	SweepBytes = 1 * MiB
	// CarriedMessages and CarriedBytes bound what is carried over for one session or group, and
	// with that the work of freeing it.
	CarriedMessages = 10_000
	CarriedBytes    = 64 * MiB
)
