package state

// Outcome is something that apply does with an entry, a message or a session, and that operators count.
type Outcome uint8

// The verdicts.
const (
	// Logged is any message that gets a position. It may also be LoggedLate or LoggedSuperseded.
	Logged Outcome = iota
	LoggedLate
	LoggedSuperseded
	// Repeats are skipped: by the origin lookup, a QoS 2 packet id, a producer's number, or a will's twin.
	RepeatedEntry
	RepeatedID
	RepeatedNumber
	RepeatedWill
	// FencedPublish is dropped unacknowledged.
	FencedPublish
	// HeldEntry goes into a gap buffer. RefusedFull finds that full, and RefusedSealed its origin sealed.
	HeldEntry
	RefusedFull
	RefusedSealed
	// OwedDropped is by retention, once for each owner.
	OwedDropped
	// PublishedWill is by the cluster, and ExpiredSession one that had outlived its connection.
	PublishedWill
	ExpiredSession
	// Outcomes is how many there are.
	Outcomes
)

// OutcomeCounts counts one commit's verdicts. It is no part of the replicated state.
type OutcomeCounts [Outcomes]int
