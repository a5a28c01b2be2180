package consensus

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/store"
)

var snapshotKey = []byte("braidmq-snapshot")

// snapshot is all that is kept of one: a note that the store is durable so far.
type snapshot struct {
	Meta raft.SnapshotMeta `json:"meta"`
	// Applied is the last command at or below Meta.Index, or a later one.
	Applied ident.Index `json:"applied"`
}

// snapshots is Raft's snapshot store. Opening a snapshot streams the store as it
// is now, which may be past the snapshot: the receiver skips what it then has.
type snapshots struct {
	log   *Log
	store *store.Store
	// stalled is called when a snapshot stops arriving.
	stalled func()

	mu       sync.Mutex
	latest   snapshot
	received *raft.SnapshotMeta
	sending  int
	lastSent time.Time
}

func openSnapshots(log *Log, st *store.Store) (*snapshots, error) {
	s := &snapshots{log: log, store: st}
	stored, err := log.Get(snapshotKey)
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return s, nil
	}
	if err == nil {
		err = json.Unmarshal(stored, &s.latest)
	}
	if err != nil {
		return nil, fmt.Errorf("read the last snapshot's record: %w", err)
	}
	if has := st.Head().Index; has < s.latest.Applied {
		return nil, fmt.Errorf("the store ends at commit %d but had reached %d: files were lost or replaced; "+
			"empty the data directory so that the node is rebuilt from its peers", has, s.latest.Applied)
	}
	// Finish an install that a crash cut short: entries from before it may never have been committed.
	last, err := log.LastIndex()
	if err == nil && last != 0 && last < s.latest.Meta.Index {
		err = log.DeleteRange(0, math.MaxUint64)
	}
	return s, err
}

func (s *snapshots) keep(meta raft.SnapshotMeta, applied ident.Index) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if meta.Index <= s.latest.Meta.Index {
		return nil
	}
	next := snapshot{Meta: meta, Applied: applied}
	encoded, err := json.Marshal(next)
	if err == nil {
		err = s.log.Set(snapshotKey, encoded)
	}
	if err == nil {
		s.latest = next
	}
	return err
}

func (s *snapshots) keepReceived(applied ident.Index) error {
	if err := s.store.Flush(); err != nil { // in case the store was ahead and was not replaced
		return err
	}
	s.mu.Lock()
	meta := *s.received
	s.received = nil
	s.mu.Unlock()
	return s.keep(meta, applied)
}

func (s *snapshots) index() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest.Meta.Index
}

// sentWithin reports whether a follower is being sent a snapshot, or just was.
func (s *snapshots) sentWithin(d time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sending > 0 || time.Since(s.lastSent) < d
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

// sink is a snapshot being made. A local one is never written to. One from the
// leader is unpacked into the store's staging area as it arrives.
type sink struct {
	snapshots *snapshots
	meta      raft.SnapshotMeta

	incoming *io.PipeWriter
	staged   chan error
	// watchdog frees Raft's main loop, which reads the snapshot with no deadline.
	watchdog *time.Timer
}

func (k *sink) keep(applied ident.Index) error { return k.snapshots.keep(k.meta, applied) }

func (k *sink) ID() string {
	if k.incoming != nil {
		return receivedID
	}
	return localID
}

func (k *sink) Write(p []byte) (int, error) {
	if k.incoming == nil {
		var stream *io.PipeReader
		stream, k.incoming = io.Pipe()
		k.staged = make(chan error, 1)
		k.watchdog = time.AfterFunc(ioTimeout, k.snapshots.stalled)
		go func() {
			err := k.snapshots.store.Receive(stream)
			stream.CloseWithError(err)
			k.staged <- err
		}()
	}
	k.watchdog.Stop()
	defer k.watchdog.Reset(ioTimeout)
	return k.incoming.Write(p)
}

func (k *sink) finish() error {
	k.watchdog.Stop()
	return errors.Join(k.incoming.Close(), <-k.staged)
}

func (k *sink) Close() error {
	if k.incoming == nil {
		return nil
	}
	if err := k.finish(); err != nil {
		return err
	}
	k.snapshots.mu.Lock()
	defer k.snapshots.mu.Unlock()
	k.snapshots.received = &k.meta
	return nil
}

func (k *sink) Cancel() error {
	if k.incoming == nil {
		return nil
	}
	return k.finish()
}
