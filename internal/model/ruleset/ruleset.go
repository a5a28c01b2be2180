// Package ruleset holds the numbers that apply depends on. Every node must use the same ones, or
// replicas would differ, so each is frozen once its rules level is released. To change one, add a
// level. Numbers that only tune a node are in package limits, and may change in any release.
package ruleset

// The rules levels. A cluster starts at level 1, and rises once every member supports the next.
const (
	// Level2 adds entry.Skip, entry.DropWill, large messages in pieces, and the index of topic
	// levels. It ends a large session over several commits, and keeps the session of a shared
	// group's last unnamed member from expiring.
	Level2 = 2
	// Latest is the highest level that this build can apply.
	Latest = Level2
)

// These limits apply from level 1.
const (
	// HeldEntries and HeldBytes bound one origin's gap buffer.
	HeldEntries = 65536
	HeldBytes   = 32 << 20
	// Lanes is how many parts a shared group's backlog has, and so how many members can be busy at once.
	Lanes = 256
	// HandoverMillis is how long a member has to hand over a lane. Progress renews it.
	HandoverMillis = 10_000
	// TimersPerTick bounds the timers that one tick handles.
	TimersPerTick = 1024
	// DisconnectsPerStep bounds the connections of a lost or sealed origin that apply ends at once. Ticks end the rest.
	DisconnectsPerStep = 1024
	// RefsPerWill bounds the late messages that apply searches to decide whether an island's will is a repeat.
	RefsPerWill = 64
	// DisconnectDelayMillis is how long a restarted island has to ship the wills of its earlier run.
	DisconnectDelayMillis = 5000
	// ProducerIdleMillis is how long a numbered producer is remembered without a connection.
	ProducerIdleMillis = 7 * 24 * 60 * 60 * 1000
	// ReleasesPerCommit bounds the holds on carried-over messages that one commit releases.
	ReleasesPerCommit = 4096
	// CutPointBytes and CutPointMillis are how far apart the places are at which retention can cut the log.
	CutPointBytes  = 64 << 10
	CutPointMillis = 1000
	// KeyBytes is the estimated size of a key on disk, not counting its topic or client id.
	KeyBytes = 32
)

// These limits apply from level 2.
const (
	// SkipMillis is the longest gap in commit time that counts as time that has passed.
	SkipMillis = 10_000
	// Skips is how many of the longer gaps are remembered.
	Skips = 1024
	// SubscriptionDeletesPerCommit bounds the subscriptions that one commit deletes for sessions that expire. Beyond that, each
	// session may still delete SubscriptionDeletesPerSession, and leaves the rest to ticks.
	SubscriptionDeletesPerCommit  = 8192
	SubscriptionDeletesPerSession = 16
	// SubscriptionsPerResume is the most that apply reads at a resume. A larger session's connection reads them itself.
	SubscriptionsPerResume = 1024
	// LastMemberSeconds is how much longer the session of a group's last unnamed member is kept each time it is due.
	LastMemberSeconds = 7 * 24 * 60 * 60
	// StagedBytes bounds the pieces that apply keeps for one origin. It is MQTT's largest packet.
	StagedBytes = 256 << 20
)
