package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// ClaimExisting is Claim for a directory that a node has used.
func ClaimExisting(fsys vfs.FS, dir string) (io.Closer, error) {
	if _, err := fsys.Stat(fsys.PathJoin(dir, FormatFile)); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a BraidMQ data directory: fix --data", dir)
	}
	return Claim(fsys, dir)
}

// Fill has fill write the files of a new data directory. The directory gets its format only
// after that, so no node starts on half of them. If fill fails, they are removed.
func Fill(fsys vfs.FS, dir string, fill func() error) error {
	if _, err := fsys.Stat(fsys.PathJoin(dir, FormatFile)); err == nil {
		return fmt.Errorf("%s holds a node's data: move it aside, or choose another --data", dir)
	}
	lock, _, err := lockDir(fsys, dir)
	if err != nil {
		return err
	}
	// Again, now that nobody else can be writing.
	if err = checkEmpty(fsys, dir); err != nil {
		return errors.Join(err, lock.Close())
	}
	if err = fill(); err == nil {
		return errors.Join(writeFormat(fsys, dir), lock.Close())
	}
	names, listErr := fsys.List(dir)
	for _, name := range names {
		if !isIgnored(name) {
			err = errors.Join(err, fsys.RemoveAll(fsys.PathJoin(dir, name)))
		}
	}
	return errors.Join(err, listErr, lock.Close())
}
