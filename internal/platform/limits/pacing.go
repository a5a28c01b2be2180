package limits

// The write path's queues are measured by cost, which is an entry's bytes plus an allowance for
// the work of applying it (entry.Cost).
const (
	// LeastWindowCost and MostWindowCost bound what a node has shipped and not yet applied.
	LeastWindowCost = 64 * KiB
	MostWindowCost  = 16 * MiB
	// GatheredCost bounds what an origin log gathers for the next batch before writers take turns.
	// The limit is lower, half the window, while the window is small.
	GatheredCost = 512 * KiB
	// TurnCost is what a writer may append in one turn.
	TurnCost = 8 * KiB
	// SpareCost is the room beyond that limit for writers that have not used up a turn.
	SpareCost = 8 * TurnCost
	// BackgroundWriters is how many writers the entries that no client waits for count as, together. So do those
	// with which new connections set up their sessions.
	BackgroundWriters = 32
)
