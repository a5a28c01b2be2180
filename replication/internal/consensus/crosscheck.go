package consensus

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/store"
)

// CrossCheck finds a log or a store that is sound in itself, but older than the other says.
// With such a log, a node could help to elect a leader that lacks what was acknowledged.
func CrossCheck(log *Log, bookmark *AppliedFile, st *store.Store) error {
	snapshots, err := openSnapshots(log, st)
	if err != nil {
		return err
	}
	if used, err := log.Used(); err != nil || !used {
		bookmark.set(0, 0) // it may be that of a log which was lost
		return err
	}
	latest := snapshots.latest
	applied, reach := bookmark.get().index, max(log.held().last, latest.Meta.Index)
	installed, _ := log.GetUint64(installKey) // zero if there was no install
	if head := uint64(st.Head().Index); head > max(uint64(latest.Applied), installed) {
		applied = max(applied, head)
	}
	if applied > reach {
		return damage.In(log.files.Dir, fmt.Errorf("it ends at entry %d, but this node has applied entry %d", reach, applied))
	}
	return nil
}
