// Package extension is what the broker and the Go client say to each other beyond
// MQTT 5: the names of user properties, and the bodies of commits and grant notices.
// Other clients speak it too, so none of it may change its meaning.
package extension

// Prefix starts the user properties that are meant for the broker, or set by it.
const Prefix = "braid-"

// MemberPrefix starts the client id of a group's member that has no name of its own. Such a
// session does not expire while it is the only one that subscribes to a group.
const MemberPrefix = "braid-member-"

// On a CONNECT.
const (
	Producer = "braid-producer"
	Instance = "braid-instance"
	Commit   = "braid-commit"
	Window   = "braid-window"
	Patience = "braid-patience"
)

// On a CONNACK.
const (
	Generation   = "braid-generation"
	LastSeq      = "braid-last-seq"
	LastInstance = "braid-last-instance"
	Lost         = "braid-lost"
	Filter       = "braid-filter"
)

// On a SUBSCRIBE, beside Late. From is on a SUBACK too.
const (
	From  = "braid-from"
	Last  = "braid-last"
	Order = "braid-order"
)

// On a PUBLISH. Seq is the publisher's, and the others are the broker's.
const (
	Seq      = "braid-seq"
	Token    = "braid-token"
	Version  = "braid-version"
	Origin   = "braid-origin"
	Late     = "braid-late"
	Replay   = "braid-replay"
	Delivery = "braid-delivery"
	Position = "braid-position"
	Lane     = "braid-lane"
)

// Retire is on a DISCONNECT.
const Retire = "braid-retire"

// The topics of a Request and of a Notice.
const (
	CommitTopic = "$braid/commit"
	GrantTopic  = "$braid/grant"
)
