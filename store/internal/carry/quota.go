package carry

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// The less an owner has carried over, the more of the total is open to it.
const (
	// smallShare is what an owner may keep even when the large owners have used up their total, so that a few offline
	// backends cannot crowd out every device's commands.
	smallShare = 64 * limits.KiB
	// fewMessages is how many messages a small owner may keep even when the small owners have used up their total, as a
	// flood on a topic that an offline fleet shares would do.
	fewMessages = 4
	// agedMessages is how many messages an owner may keep of those that leave the log for their age. Any more cost less
	// in the log, so they stay there until it reaches its size.
	agedMessages = 10 * limits.CarriedMessages
)

// quota limits the size of the owed messages that are carried over. Each bound can be exceeded by one message.
type quota struct {
	// each bounds one owner. The others bound the total of all owners: large for an owner above smallShare, small for
	// one within it, and all for one that also has fewer than fewMessages.
	each, large, small, all entry.Size
	// capacity, if not zero, is how much all owners together may keep whatever their quotas are.
	capacity entry.Size
	// used is what all owners keep. usedBySmall is the part of the owners that are within smallShare, with a message
	// counted once for each of them.
	used, usedBySmall entry.Size
}

func largeTotal(policy state.Policy) entry.Size { return max(policy.Size/8, 4*limits.MiB) }

// LogSize returns how much of the policy's size is left for the log while owed bytes are carried over. The large
// owners' total comes on top of the policy's size, and anything more is taken out of it.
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

// addOwner counts what is already carried over for an owner.
func (q *quota) addOwner(owner entry.Owner, carried state.CarriedOver) {
	if carried.Size <= smallShare {
		q.usedBySmall += carried.Size + entry.Size(carried.Count)*schema.HoldSize(owner)
	}
}

// add counts one more message for an owner. carried must include that message.
func (q *quota) add(carried state.CarriedOver, cost entry.Size) {
	q.used += cost
	if carried.Size <= smallShare {
		q.usedBySmall += cost
	}
}

// admitsAged is admits for a message that leaves the log for its age. An owner may then exceed its own quota, so that
// the history which nobody is owed can go. Half of the large owners' total is left for sweeps that the size causes.
func (q *quota) admitsAged(owner *state.CarriedOver, size entry.Size) bool {
	return q.admits(owner, size) || owner.Count < agedMessages && q.used < q.large/2
}
