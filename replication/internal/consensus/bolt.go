package consensus

import (
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/braidmq/braidmq/internal/limits"
)

// bbolt rewrites its last leaf with every append, and does not split a leaf of
// four keys or fewer however large they are. Left alone, it writes each large
// entry about four times. So entry i is stored under the key i*keysPerEntry, and
// a large write ends in empty spacers, which are then all that the last leaf holds.
const (
	keysPerEntry = 8
	spacers      = 4
	largeWrite   = 8 * limits.KiB
)

// spacedBolt is a raft.LogStore and raft.StableStore.
type spacedBolt struct{ *raftboltdb.BoltStore }

func (b spacedBolt) FirstIndex() (uint64, error) {
	key, err := b.BoltStore.FirstIndex()
	return key / keysPerEntry, err
}

func (b spacedBolt) LastIndex() (uint64, error) {
	key, err := b.BoltStore.LastIndex()
	return key / keysPerEntry, err
}

func (b spacedBolt) GetLog(index uint64, log *raft.Log) error {
	err := b.BoltStore.GetLog(index*keysPerEntry, log)
	log.Index /= keysPerEntry
	return err
}

func (b spacedBolt) StoreLogs(logs []*raft.Log) error {
	stored := make([]*raft.Log, 0, len(logs)+spacers)
	size := 0
	for _, log := range logs {
		keyed := *log
		keyed.Index *= keysPerEntry
		stored, size = append(stored, &keyed), size+len(log.Data)
	}
	for i := 0; i < spacers && size >= largeWrite; i++ {
		stored = append(stored, &raft.Log{Index: stored[len(stored)-1].Index + 1})
	}
	return b.BoltStore.StoreLogs(stored)
}

func (b spacedBolt) DeleteRange(first, last uint64) error {
	return b.BoltStore.DeleteRange(first*keysPerEntry, last*keysPerEntry+keysPerEntry-1)
}
