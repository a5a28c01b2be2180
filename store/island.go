package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"sort"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/store/internal/kv"
)

// Fork is a copy of a store to which a cut-off node applies its own entries, so that its
// clients are served by the same rules as ever. It does not outlive the process.
type Fork struct {
	*Store
	Island state.Island
}

// Fork copies the store, mostly by hard links. It must not run beside Apply. A write that
// meets a full disk calls awaitSpace, and is then tried once more.
func (s *Store) Fork(node string, awaitSpace func()) (_ *Fork, err error) {
	root := s.path(scratchDir, rand.Text())
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("fork the store: %w", err), s.fs.RemoveAll(root))
		}
	}()
	current := s.fs.PathJoin(root, currentDir)
	if err := s.link(current); err != nil {
		return nil, err
	}
	if err := s.log.Unshare(s.fs.PathJoin(current, logDir)); err != nil {
		return nil, err
	}
	copied, err := open(host.Host{FS: vfs.OnDiskFull(s.fs, awaitSpace)}, root, s.logger, layout{kv.OpenScratch, s.segmentBytes}, s.health)
	if err != nil {
		return nil, err
	}
	f := &Fork{Store: copied, Island: state.Island{Site: ident.SiteOf(node), Base: copied.Head().Position}}
	copied.mu.Lock()
	defer copied.mu.Unlock()
	copied.reads = s.reads
	copied.machine.Fork(f.Island)
	copied.clocks.follow(s.clocks)
	return f, nil
}

// Close removes the fork. It does not flush, which would take time and may find no room.
func (f *Fork) Close() error {
	f.stopBackground()
	return errors.Join(f.closeFiles(), f.fs.RemoveAll(f.dir))
}

// Reach is the last position, from after up to through, whose message is not newer than
// version. It needs after to be at the base or above, where the log is in version order.
func (f *Fork) Reach(after, through ident.Position, version ident.Version) (ident.Position, error) {
	return read(f.Store, nil, func(v *view) (_ ident.Position, err error) {
		newer := func(i int) bool {
			m, failure := v.message(after + ident.Position(i) + 1)
			err = errors.Join(err, failure)
			return err != nil || m.Stamp.Version > version
		}
		if after >= through || newer(0) {
			return after, err
		}
		reach := after + ident.Position(sort.Search(int(through-after), newer))
		return reach, err
	})
}
