package carry

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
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
	// Further ones cost less in the log, so they stay there until it reaches its size.
	agedMessages = 10 * limits.CarriedMessages
)

// quota says what owed messages may take. Each bound can be passed by one message.
type quota struct {
	each, large, small, all entry.Size
	// capacity, if not zero, is how much all owners together may keep whatever their quotas.
	capacity entry.Size
	// used is what all owners keep. usedBySmall is the part of those that are within
	// smallShare, and counts a message once for each of them.
	used, usedBySmall entry.Size
}

func largeTotal(policy state.Policy) entry.Size { return max(policy.Size/8, 4*limits.MiB) }

// LogSize is how much of the policy's size is left for the log while owed bytes are carried
// over. The large owners' total comes on top of the size, and anything more comes out of it.
func LogSize(policy state.Policy, owed entry.Size) entry.Size {
	large := largeTotal(policy)
	return policy.Size - min(owed-min(owed, large), policy.Size-min(policy.Size, large))
}

func newQuota(policy state.Policy, used entry.Size) quota {
	large, reserve := largeTotal(policy), max(policy.Size/8, 16*limits.MiB)
	return quota{
		each:  min(max(policy.Size/32, 256*limits.KiB), limits.CarriedBytes),
		large: large, small: large + reserve/2, all: large + reserve,
		used: used,
	}
}

// admits reports whether an owner may keep one more message.
func (q *quota) admits(owner *state.CarriedOver, size entry.Size) bool {
	total := q.all
	switch {
	case owner.Size+size > smallShare:
		total = q.large
	case owner.Count >= fewMessages:
		total = q.small
	}
	// What large owners keep beyond their total takes nothing from the small ones' reserve.
	counted := min(q.used, q.large+q.usedBySmall)
	return q.used < q.capacity || owner.Count < limits.CarriedMessages && owner.Size < q.each && counted < total
}

// addOwner counts what an owner keeps already.
func (q *quota) addOwner(owner entry.Owner, carried state.CarriedOver) {
	if carried.Size <= smallShare {
		q.usedBySmall += carried.Size + entry.Size(carried.Count)*schema.HoldSize(owner)
	}
}

// add counts one more message, which carry includes.
func (q *quota) add(carried state.CarriedOver, cost entry.Size) {
	q.used += cost
	if carried.Size <= smallShare {
		q.usedBySmall += cost
	}
}

// admitsAged is admits for a message that leaves the log for its age. An owner may then pass its
// own quota, so that history which nobody is owed can go. That takes half of the large owners'
// total at most, which leaves them the other half under the size limit.
func (q *quota) admitsAged(owner *state.CarriedOver, size entry.Size) bool {
	return q.admits(owner, size) || owner.Count < agedMessages && q.used < q.large/2
}
