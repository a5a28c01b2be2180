package consensus

import (
	"cmp"
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/ident"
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
			err := k.snapshots.store.Receive(stream)
			if fsutil.IsFull(err) {
				k.snapshots.log.SetFull(err)
			}
			stream.CloseWithError(err)
			k.staged <- err
		}()
	}
	return k.incoming.Write(p)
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
