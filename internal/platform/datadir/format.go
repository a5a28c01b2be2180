package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Format is the format that this release writes, and FormatFile is the name of the file that holds the number.
const (
	Format     = 2
	FormatFile = "FORMAT"
)

// writeFormat marks dir as having the current format.
func writeFormat(fsys vfs.FS, dir string) error {
	if err := fsutil.WriteFile(fsys, fsys.PathJoin(dir, FormatFile), fmt.Appendln(nil, Format)); err != nil {
		return fmt.Errorf("write to the data directory: %w", err)
	}
	return nil
}

// RaiseFormat is WriteFormat for a directory of an earlier format. It leaves alone one that has
// no number yet, such as a restore that is not finished.
func RaiseFormat(fsys vfs.FS, dir string) error {
	text, err := fsutil.ReadFile(fsys, fsys.PathJoin(dir, FormatFile))
	if errors.Is(err, fs.ErrNotExist) || bytes.Equal(text, fmt.Appendln(nil, Format)) {
		return nil
	}
	return writeFormat(fsys, dir)
}
