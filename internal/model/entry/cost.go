package entry

import "github.com/braidmq/braidmq/internal/platform/limits"

// What applying an entry costs, as the number of payload bytes that would take as long.
const (
	messageCost = 256
	sessionCost = 2 * limits.KiB
	// filterByteCost stands in for a count of the filters, which would take decoding.
	filterByteCost = 64
	maxFilterCost  = limits.Filters * sessionCost
)

// Cost estimates the work of replicating and applying an encoded entry. It only paces
// writers, so nodes need not agree on it.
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

// Cost sums that of the batch's entries.
func (b Batch) Cost() (cost int) {
	for _, encoded := range b.Entries() {
		cost += Cost(encoded)
	}
	return cost
}

// ProgressCost is about the Cost of a progress or a disconnect with so many deliveries in flight.
func ProgressCost(inflight int) int {
	const bytesEach = 8
	return sessionCost + inflight*bytesEach
}
