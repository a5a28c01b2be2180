package entry

import "github.com/braidmq/braidmq/internal/platform/limits"

// The work of applying an entry is given as the number of payload bytes that would take as long.
const (
	messageCost = 256
	sessionCost = 2 * limits.KiB
	// filterByteCost is charged for each byte of a subscribe or unsubscribe, which saves decoding it.
	filterByteCost = 64
	maxFilterCost  = limits.Filters * sessionCost
)

// Cost estimates the work of replicating and applying an encoded entry. It only paces writers, so nodes may disagree.
func Cost(encoded []byte) int {
	size := len(encoded)
	switch kind(encoded[0]) {
	case kindSubscribe, kindUnsubscribe:
		return size + min(size*filterByteCost, maxFilterCost)
	case kindConnect, kindProgress, kindDisconnect:
		return size + sessionCost
	default:
		return size + messageCost
	}
}

// Cost returns the sum of the costs of the batch's entries.
func (b Batch) Cost() (cost int) {
	for _, encoded := range b.Entries() {
		cost += Cost(encoded)
	}
	return cost
}

// ProgressCost estimates the Cost of a Progress or a Disconnect with the given number of deliveries in flight.
func ProgressCost(inflight int) int {
	const bytesEach = 8
	return sessionCost + inflight*bytesEach
}
