// Package dataformat keeps the number that says how a data directory is laid out. A release
// refuses a directory whose number is higher than its own.
package dataformat

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/fsutil"
)

// Current is the format that this release writes, and File is the name of the file that holds the number.
const (
	Current = 2
	File    = "FORMAT"
)

// Write marks dir as having the current format.
func Write(fsys vfs.FS, dir string) error {
	if err := fsutil.WriteFile(fsys, fsys.PathJoin(dir, File), fmt.Appendln(nil, Current)); err != nil {
		return fmt.Errorf("write to the data directory: %w", err)
	}
	return nil
}

// Raise is Write for a directory of an earlier format. It leaves alone one that has
// no number yet, such as a restore that is not finished.
func Raise(fsys vfs.FS, dir string) error {
	text, err := fsutil.ReadFile(fsys, fsys.PathJoin(dir, File))
	if errors.Is(err, fs.ErrNotExist) || bytes.Equal(text, fmt.Appendln(nil, Current)) {
		return nil
	}
	return Write(fsys, dir)
}
