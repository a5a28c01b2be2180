package carry

import (
	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
)

// smallShare is what an owner may keep even when the large ones have used up their total,
// so that a few sleeping backends cannot crowd out every device's commands.
const smallShare = 64 * limits.KiB

// quota says what owed messages may take. Each bound can be passed by one message.
type quota struct {
	each, large, all entry.Size
	used             entry.Size
}

func newQuota(policy state.Policy, used entry.Size) quota {
	large := max(policy.Size/8, 4*limits.MiB)
	return quota{
		each:  min(max(policy.Size/32, 256*limits.KiB), limits.CarriedBytes),
		large: large,
		all:   large + max(policy.Size/8, 16*limits.MiB),
		used:  used,
	}
}

// admits reports whether an owner may keep one more message.
func (q *quota) admits(owner *state.Carry, size entry.Size) bool {
	total := q.large
	if owner.Size+size <= smallShare {
		total = q.all
	}
	return owner.Count < limits.CarriedMessages && owner.Size < q.each && q.used < total
}
