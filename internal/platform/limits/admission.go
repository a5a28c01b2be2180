package limits

// ClosingConnections bounds a node's connections that are being wound up at once because their clients have left.
const ClosingConnections = 64

// Sessions with many subscriptions.
const (
	// ManySubscriptions is the number from which a connect, a SUBSCRIBE or an UNSUBSCRIBE counts against SubscriptionsInFlight.
	ManySubscriptions = 256
	// SubscriptionsInFlight bounds those of a node's entries in the log, since they are all read or
	// written. Sessions that have more go one at a time, apart from the rest.
	SubscriptionsInFlight = 32768
	// FiltersPerLock bounds the filters that a connection adds to the hub, or takes out, while dispatch waits.
	FiltersPerLock = 1024
)
