// Package extension defines what the broker and the Go client exchange beyond MQTT 5: the names of user
// properties (this file), and the payloads of commit requests and grant notices (commit.go). docs/extensions.md
// describes them. Other clients use them too, so their meaning must not change.
package extension

// Prefix starts the user properties that are meant for the broker, or set by it.
const Prefix = "braid-"

// MemberPrefix starts the client id of a group member that has no name of its own. The session of such a member
// does not expire while it is the only one that subscribes to a group.
const MemberPrefix = "braid-member-"

// The user properties of a CONNECT.
const (
	Producer = "braid-producer"
	Instance = "braid-instance"
	Commit   = "braid-commit"
	Window   = "braid-window"
	Patience = "braid-patience"
)

// The user properties of a CONNACK.
const (
	Generation   = "braid-generation"
	LastSeq      = "braid-last-seq"
	LastInstance = "braid-last-instance"
	Lost         = "braid-lost"
	Filter       = "braid-filter"
)

// The user properties of a SUBSCRIBE, which also takes Late. A SUBACK has From too.
const (
	From  = "braid-from"
	Last  = "braid-last"
	Order = "braid-order"
)

// The user properties of a PUBLISH. The publisher sets Seq, and the broker sets the others.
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

// Retire is a user property of a DISCONNECT.
const Retire = "braid-retire"

// A client publishes a CommitRequest to CommitTopic, and the broker sends a GrantNotice on GrantTopic.
const (
	CommitTopic = "$braid/commit"
	GrantTopic  = "$braid/grant"
)
