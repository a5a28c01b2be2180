package carry

import (
	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
)

// The less an owner has, the more of the total is open to it.
const (
	// smallShare is what it may keep even when the large ones have used up their total,
	// so that a few sleeping backends cannot crowd out every device's commands.
	smallShare = 64 * limits.KiB
	// fewMessages is how many of those it may keep even when a sleeping fleet, flooded
	// on a topic that it shares, has used up the small shares' total.
	fewMessages = 4
	// agedMessages is how many an owner may keep of messages that leave the log for their age.
	// Freeing an owner's holds gets slower with their number, so the rest stay in the log.
	agedMessages = 10 * limits.CarriedMessages
)

// quota says what owed messages may take. Each bound can be passed by one message.
type quota struct {
	each, large, small, all entry.Size
	used                    entry.Size
}

func newQuota(policy state.Policy, used entry.Size) quota {
	large, reserve := max(policy.Size/8, 4*limits.MiB), max(policy.Size/8, 16*limits.MiB)
	return quota{
		each:  min(max(policy.Size/32, 256*limits.KiB), limits.CarriedBytes),
		large: large, small: large + reserve/2, all: large + reserve,
		used: used,
	}
}

// admits reports whether an owner may keep one more message.
func (q *quota) admits(owner *state.Carry, size entry.Size) bool {
	total := q.all
	switch {
	case owner.Size+size > smallShare:
		total = q.large
	case owner.Count >= fewMessages:
		total = q.small
	}
	return owner.Count < limits.CarriedMessages && owner.Size < q.each && q.used < total
}

// admitsAged is admits for a message that leaves the log for its age. An owner may then pass its
// own quota, so that history which nobody is owed can go. That takes half of the large owners'
// total at most, which leaves them the other half under the size limit.
func (q *quota) admitsAged(owner *state.Carry, size entry.Size) bool {
	return q.admits(owner, size) || owner.Count < agedMessages && q.used < q.large/2
}
