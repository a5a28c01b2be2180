package limits

// The HTTP API's share of a node.
const (
	// WaitingReads bounds the reads of one route that wait for a turn. It is below Requests, so that
	// one busy route leaves room for writes and for the other routes.
	WaitingReads = Requests / 2
	// StartingRequests bounds the requests that start between two turns of any other goroutine, for each two cores.
	StartingRequests = 2
)
