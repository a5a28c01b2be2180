package meter

// Replication is what happens to entries, from the origin log to apply.
type Replication struct {
	Origin Origin
	Late   Counter
}

// Origin is what a node's origin logs count.
type Origin struct {
	// Ack and Commit are the time from taking an entry until it may be acknowledged, and
	// until it is applied here. Each has the oldest such entry of every batch.
	Ack, Commit Latency
}
