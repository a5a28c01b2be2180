package store

import (
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// keysPerPause is how many keys a digest reads between two calls of its pause.
const keysPerPause = 1024

// DigestInPieces hashes the replicated state. Stores that have applied the same commits have the
// same digest. It reads every table, beside Apply, and calls pause between short pieces of that
// work. It fails with pause's error. pause may sleep, but must not wait for another read of the store.
func (s *Store) DigestInPieces(pause func() error) (state.Digest, error) {
	s.files.RLock()
	defer s.files.RUnlock()
	if err := s.flushHoldingFiles(); err != nil {
		return state.Digest{}, err
	}
	view := s.tables.Flushed()
	defer view.Close()
	tables := pausingReader{Reader: view, pause: func() error {
		// An install that waits for the files holds up every new reader, so the digest then hurries.
		if !s.files.TryRLock() {
			return nil
		}
		s.files.RUnlock()
		return pause()
	}}
	digest, err := schema.Digest(&tables)
	if tables.stopped != nil {
		return state.Digest{}, tables.stopped
	}
	return digest, s.readFailed(err)
}

// pausingReader calls pause during its scans, and ends a scan if that fails.
type pausingReader struct {
	schema.Reader
	pause   func() error
	keys    int
	stopped error
}

func (r *pausingReader) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	return r.Reader.Scan(prefix, from, func(key, value []byte) bool {
		if r.keys++; r.keys%keysPerPause == 0 {
			r.stopped = r.pause()
		}
		return r.stopped == nil && visit(key, value)
	})
}
