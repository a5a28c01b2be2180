package state

// SessionQuery selects a page of sessions.
type SessionQuery struct {
	// Prefix starts each client id, and each sorts after After.
	Prefix, After string
	Wants         func(Session) bool
	Limit         int
}

// SessionPage is sessions in the order of their client ids. It can be empty before the end.
type SessionPage struct {
	Sessions []NamedSession
	// Next is the After of the next page, and empty on the last.
	Next string
}

// NamedSession is a session and its client id.
type NamedSession struct {
	Client string
	Session
}

// Inspection is what an operator is shown of one session.
type Inspection struct {
	NamedSession
	Subscriptions []Subscription
	// WillTopic is empty unless a will is armed.
	WillTopic string
	// Owed counts what waits above the cursor, at QoS 1 or 2, for subscriptions that are not
	// shared. OwedMore means that the count stopped before the end of the log.
	Owed     uint64
	OwedMore bool
}
