package consensus

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/store"
)

// The IDs of a snapshot that this node has taken, and of one that it has just received.
const (
	localID    = "local"
	receivedID = "received"
)

// snapshots is a raft.SnapshotStore that keeps no copies. Taking a snapshot is a flush of the store
// and a small record. Sending one streams hard links of the store as it is then. That may be past
// the snapshot's index, and the receiver skips the commits that it thus already has.
type snapshots struct {
	log   *raftlog.Log
	store *store.Store
	// receivedUntilFull is how many bytes of the last snapshot had arrived when the disk filled up, or zero.
	receivedUntilFull int64

	mu     sync.Mutex
	latest raftlog.Snapshot
	// received describes the snapshot that is staged in the store.
	received *raft.SnapshotMeta
	sending  int
	lastSent time.Time
}

// openSnapshots reads the last snapshot's record, and finishes whatever a crash cut short.
func openSnapshots(log *raftlog.Log, st *store.Store) (_ *snapshots, err error) {
	s := &snapshots{log: log, store: st}
	if err := s.resumeDiscard(); err != nil {
		return nil, err
	}
	if s.latest, err = log.LastSnapshot(); err != nil {
		return nil, fmt.Errorf("read the last snapshot's record: %w", err)
	}
	if has := st.Head().Index; has < s.latest.Applied && !log.AwaitsSnapshot() {
		return nil, fmt.Errorf("the store is %w: it ends at commit %d but had reached %d, so files were lost or replaced", damage.Err, has, s.latest.Applied)
	}
	if s.latest.Installed {
		err = log.StartAfter(s.latest.Meta)
	}
	return s, err
}

func (s *snapshots) save(next raftlog.Snapshot) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if next.Meta.Index <= s.latest.Meta.Index {
		return nil
	}
	err := s.log.SetLastSnapshot(next)
	if err == nil {
		s.latest = next
	}
	return err
}

func (s *snapshots) index() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest.Meta.Index
}

func (s *snapshots) Create(version raft.SnapshotVersion, index, term uint64, c raft.Configuration, cIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	meta := raft.SnapshotMeta{Version: version, ID: localID, Index: index, Term: term, Configuration: c, ConfigurationIndex: cIndex}
	return &sink{snapshots: s, meta: meta}, nil
}

func (s *snapshots) List() ([]*raft.SnapshotMeta, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if meta := s.latest.Meta; meta.Index != 0 {
		return []*raft.SnapshotMeta{&meta}, nil
	}
	return nil, nil
}

// Open streams the store, for a follower. A snapshot that was received opens as an empty stream, for fsm.Restore.
func (s *snapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	s.mu.Lock()
	meta, received := s.latest.Meta, s.received
	s.mu.Unlock()
	if id == receivedID {
		return received, io.NopCloser(bytes.NewReader(nil)), nil
	}
	stream, size, err := s.store.Export()
	if err != nil {
		return nil, nil, err
	}
	meta.Size = size
	s.countSending(1)
	s.log.Meters.SnapshotsSent.Add(1)
	return &meta, export{stream, sync.OnceFunc(func() { s.countSending(-1) })}, nil
}

type export struct {
	io.ReadCloser
	onClose func()
}

func (e export) Close() error {
	e.onClose()
	return e.ReadCloser.Close()
}

func (s *snapshots) countSending(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sending, s.lastSent = s.sending+change, time.Now()
}

// isFollowerCatchingUp reports whether a follower is being sent a snapshot, or just was. It reports false once the disk
// is short of space for the Raft log that would be kept.
func (s *snapshots) isFollowerCatchingUp() bool {
	fits := s.store.Room().Fits(limits.SnapshotBytes)
	s.mu.Lock()
	defer s.mu.Unlock()
	return fits && (s.sending > 0 || time.Since(s.lastSent) < catchUpTime)
}
