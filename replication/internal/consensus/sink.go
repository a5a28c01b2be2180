package consensus

import (
	"cmp"
	"errors"
	"io"
	"math"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/store"
)

// sink is a snapshot being made. A local one is never written to. One from the
// leader is unpacked into the store's staging area as it arrives.
type sink struct {
	snapshots *snapshots
	meta      raft.SnapshotMeta

	incoming *io.PipeWriter
	staged   chan error
}

func (k *sink) keep(applied ident.Index) error {
	if k.snapshots.log.AwaitsSnapshot() {
		return store.ErrDiscarded
	}
	return k.snapshots.keep(snapshot{Meta: k.meta, Applied: applied})
}

func (k *sink) ID() string {
	if k.incoming != nil {
		return receivedID
	}
	return localID
}

func (k *sink) Write(p []byte) (int, error) {
	if k.incoming == nil {
		if err := cmp.Or(k.snapshots.log.Full(), k.snapshots.checkFresh(k.meta)); err != nil {
			return 0, err
		}
		var stream *io.PipeReader
		stream, k.incoming = io.Pipe()
		k.staged = make(chan error, 1)
		go func() {
			err := k.snapshots.receive(k.meta, stream)
			stream.CloseWithError(err)
			k.staged <- err
		}()
	}
	return k.incoming.Write(p)
}

// receive stages a snapshot in the store. It needs no room for one that the store has already
// reached, as when the leader never heard that it was installed.
func (s *snapshots) receive(meta raft.SnapshotMeta, stream io.Reader) error {
	if !s.log.AwaitsSnapshot() && meta.Index <= max(s.index(), uint64(s.store.Head().Index)) {
		_, err := io.Copy(io.Discard, stream)
		return err
	}
	counted := &io.LimitedReader{R: stream, N: math.MaxInt64}
	err := s.store.ReceiveAfter(counted, func(size int64) error { return s.makeRoom(meta, size) })
	if s.receivedUntilFull = 0; fsutil.IsFull(err) {
		s.receivedUntilFull = math.MaxInt64 - counted.N
		s.log.SetFull(err)
	}
	return err
}

func (k *sink) Close() error {
	if err := k.Cancel(); err != nil || k.incoming == nil {
		return err
	}
	k.snapshots.mu.Lock()
	defer k.snapshots.mu.Unlock()
	k.snapshots.received = &k.meta
	return nil
}

// Cancel ends the stream. If that cuts it short, the store drops what it staged.
func (k *sink) Cancel() error {
	if k.incoming == nil {
		return nil
	}
	return errors.Join(k.incoming.Close(), <-k.staged)
}
