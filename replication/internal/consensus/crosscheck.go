package consensus

import (
	"bytes"
	"fmt"

	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/store"
)

// CrossCheck finds a log or a store that is sound in itself, but older than the other says.
// With such a log, a node could help to elect a leader that lacks what was acknowledged.
func CrossCheck(log *Log, bookmark *Bookmark, st *store.Store) error {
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
	// A snapshot brings the store further than its own index, and is recorded only afterwards.
	if head := st.Head().Index; head > latest.Applied && !bytes.Equal(log.value(string(installKey)), installing) {
		applied = max(applied, uint64(head))
	}
	if applied > reach {
		return state.Damaged(log.bolt.path, fmt.Errorf("it ends at entry %d, but this node has applied entry %d", reach, applied))
	}
	return nil
}
