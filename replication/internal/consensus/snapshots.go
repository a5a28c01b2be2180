package consensus

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
)

var (
	snapshotKey = []byte("braidmq-snapshot")
	// installKey has the commit to which the last install brought the store, which can be past
	// the snapshot's own. Until that is known, it has the highest there is.
	installKey = []byte("braidmq-install")
)

// snapshot is all that is kept of one: a note that the store is durable so far.
type snapshot struct {
	Meta raft.SnapshotMeta `json:"meta"`
	// Applied is the last command at or below Meta.Index, or a later one.
	Applied ident.Index `json:"applied"`
	// Installed says that it came from a leader, so the log starts after it.
	Installed bool `json:"installed"`
}

// snapshots is Raft's snapshot store. Opening a snapshot streams the store as it
// is now, which may be past the snapshot: the receiver skips what it then has.
type snapshots struct {
	log   *Log
	store *store.Store
	// receivedUntilFull is zero unless the last snapshot failed on a full disk. It is then the number
	// of bytes that had been received, which is how much room the disk really has.
	receivedUntilFull int64

	mu       sync.Mutex
	latest   snapshot
	received *raft.SnapshotMeta
	sending  int
	lastSent time.Time
}

func openSnapshots(log *Log, st *store.Store) (*snapshots, error) {
	s := &snapshots{log: log, store: st}
	if err := s.resumeDiscard(); err != nil {
		return nil, err
	}
	stored, err := log.Get(snapshotKey)
	if errors.Is(err, errNoValue) {
		return s, nil
	}
	if err == nil {
		err = json.Unmarshal(stored, &s.latest)
	}
	if err != nil {
		return nil, fmt.Errorf("read the last snapshot's record: %w", err)
	}
	if has := st.Head().Index; has < s.latest.Applied && !log.AwaitsSnapshot() {
		return nil, fmt.Errorf("the store is %w: it ends at commit %d but had reached %d, so files were lost or replaced", damage.Err, has, s.latest.Applied)
	}
	if s.latest.Installed { // a crash may have cut the install short
		err = log.startAfter(s.latest.point())
	}
	return s, err
}

func (s snapshot) point() commitPoint { return commitPoint{s.Meta.Term, s.Meta.Index} }

func (s *snapshots) keep(next snapshot) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if next.Meta.Index <= s.latest.Meta.Index {
		return nil
	}
	encoded, err := json.Marshal(next)
	if err == nil {
		err = s.log.Set(snapshotKey, encoded)
	}
	if err == nil {
		s.latest = next
	}
	return err
}

var (
	errStale = errors.New("this node is already past the snapshot")
	// Raft keeps its last entry's term in memory, and only a start makes it look again.
	errRestart = errors.New("a snapshot replaced this node's last Raft entry: start the node again; nothing is lost")
)

// checkFresh refuses a snapshot that was held up in the network while the node
// went on. Raft would install it, and go back to its entries and its members.
func (s *snapshots) checkFresh(meta raft.SnapshotMeta) error {
	if meta.Index < s.index() {
		return errStale
	}
	var log raft.Log
	if s.log.GetLog(meta.Index, &log) != nil || log.Term != meta.Term {
		return nil
	}
	for index := meta.Index + 1; s.log.GetLog(index, &log) == nil; index++ {
		if log.Type == raft.LogConfiguration {
			return errStale
		}
	}
	return nil
}

func (s *snapshots) keepReceived(applied ident.Index) error {
	s.mu.Lock()
	next := snapshot{Meta: *s.received, Applied: applied, Installed: true}
	s.mu.Unlock()
	var last raft.Log
	index, err := s.log.LastIndex()
	conflicts := index == next.Meta.Index && s.log.GetLog(index, &last) == nil && last.Term != next.Meta.Term
	if err == nil {
		err = s.store.Flush() // in case the store was ahead and was not replaced
	}
	if err == nil {
		err = s.log.room.insist(func() error { return s.record(next) })
	}
	if err == nil && conflicts {
		return errRestart
	}
	return err
}

// record is the steps that follow an install. Each can be repeated.
func (s *snapshots) record(next snapshot) error {
	err := s.keep(next)
	if err == nil {
		err = s.log.startAfter(next.point())
	}
	if err == nil {
		err = s.log.SetUint64(installKey, uint64(next.Applied))
	}
	if err == nil {
		err = s.endDiscard()
	}
	return err
}

func (s *snapshots) index() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest.Meta.Index
}

// sentWithin reports whether a follower is being sent a snapshot, or just was. That counts for
// nothing once the disk is short of space, since the Raft log grows while it is kept for a follower.
func (s *snapshots) sentWithin(d time.Duration) bool {
	fits := s.store.Room().Fits(limits.SnapshotBytes)
	s.mu.Lock()
	defer s.mu.Unlock()
	return fits && (s.sending > 0 || time.Since(s.lastSent) < d)
}

func (s *snapshots) List() ([]*raft.SnapshotMeta, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if meta := s.latest.Meta; meta.Index != 0 {
		return []*raft.SnapshotMeta{&meta}, nil
	}
	return nil, nil
}

const (
	localID    = "local"
	receivedID = "received"
)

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

func (s *snapshots) countSending(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sending, s.lastSent = s.sending+change, time.Now()
}

type export struct {
	io.ReadCloser
	done func()
}

func (e export) Close() error {
	e.done()
	return e.ReadCloser.Close()
}

func (s *snapshots) Create(version raft.SnapshotVersion, index, term uint64, c raft.Configuration, cIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	meta := raft.SnapshotMeta{Version: version, ID: localID, Index: index, Term: term, Configuration: c, ConfigurationIndex: cIndex}
	return &sink{snapshots: s, meta: meta}, nil
}
