// Package datadir locks a data directory against a second process, and checks that this release can
// read its format. Start with [Claim].
package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Format is the format that this release writes, and FormatFile is the name of the file that holds the number.
const (
	Format     = 2
	FormatFile = "FORMAT"
)

const lockFile = "LOCK"

// Claim creates dir if need be, and locks it until the result is closed.
func Claim(fsys vfs.FS, dir string) (io.Closer, error) {
	lock, isNew, err := lockDir(fsys, dir)
	if err != nil || !isNew {
		return lock, err
	}
	if err := writeFormat(fsys, dir); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// ClaimExisting is Claim for a directory that a node has used.
func ClaimExisting(fsys vfs.FS, dir string) (io.Closer, error) {
	if _, err := fsys.Stat(fsys.PathJoin(dir, FormatFile)); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a BraidMQ data directory: fix --data", dir)
	}
	return Claim(fsys, dir)
}

// Fill creates a data directory, and calls fill to write its files. The format file is written last,
// so no node starts on half of the files. If fill fails, they are removed.
func Fill(fsys vfs.FS, dir string, fill func() error) error {
	if _, err := fsys.Stat(fsys.PathJoin(dir, FormatFile)); err == nil {
		return fmt.Errorf("%s holds a node's data: move it aside, or choose another --data", dir)
	}
	lock, _, err := lockDir(fsys, dir)
	if err != nil {
		return err
	}
	// This is checked again under the lock, when nobody else can be writing.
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

func lockDir(fsys vfs.FS, dir string) (_ io.Closer, isNew bool, err error) {
	if err := fsutil.MkdirAll(fsys, dir); err != nil {
		return nil, false, fmt.Errorf("create the data directory: %w", err)
	}
	if info, err := fsys.Stat(dir); err == nil && !info.IsDir() {
		return nil, false, fmt.Errorf("%s is a file, not a directory: choose another --data", dir)
	}
	// The format is checked before anything is written, so that a refused directory is left as it was.
	if isNew, err = checkFormat(fsys, dir); err != nil {
		return nil, false, err
	}
	lock, err := fsys.Lock(fsys.PathJoin(canonical(fsys, dir), lockFile))
	if pathErr := new(fs.PathError); errors.As(err, &pathErr) {
		return nil, false, fmt.Errorf("write to the data directory: %w", err)
	} else if err != nil {
		return nil, false, fmt.Errorf("the data directory %s is locked by another braidmq: stop that one, or give this one its own --data", dir)
	}
	return lock, isNew, nil
}

// canonical resolves dir to one absolute path. The system's lock keeps out only other processes.
// Two nodes in one process exclude each other only if they use the same path for the lock.
func canonical(fsys vfs.FS, dir string) string {
	if fsys != vfs.Default {
		return dir
	}
	path, err := filepath.Abs(dir)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return dir
	}
	return path
}

func checkFormat(fsys vfs.FS, dir string) (isNew bool, err error) {
	path := fsys.PathJoin(dir, FormatFile)
	text, err := fsutil.ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return true, checkEmpty(fsys, dir)
	} else if err != nil {
		return false, fmt.Errorf("read the data directory: %w", err)
	}
	switch format, err := strconv.Atoi(strings.TrimSpace(string(text))); {
	case err != nil || format < 1:
		return false, fmt.Errorf("%s does not hold a format number: is this a BraidMQ data directory?", path)
	case format > Format:
		return false, fmt.Errorf("the data directory %s has format %d and this release reads up to format %d: run a newer braidmq", dir, format, Format)
	}
	return false, nil
}

// checkEmpty keeps a mistyped --data from mixing BraidMQ's files with others.
func checkEmpty(fsys vfs.FS, dir string) error {
	names, err := fsys.List(dir)
	if err != nil {
		return fmt.Errorf("read the data directory: %w", err)
	}
	slices.Sort(names)
	for _, name := range names {
		if !isIgnored(name) {
			return fmt.Errorf("%s is not a BraidMQ data directory and is not empty (it holds %q): choose another --data", dir, name)
		}
	}
	return nil
}

// isIgnored reports whether a directory that holds this name can still count as empty.
func isIgnored(name string) bool {
	return strings.HasPrefix(name, ".") || slices.Contains([]string{lockFile, FormatFile + ".tmp", "lost+found"}, name)
}

func writeFormat(fsys vfs.FS, dir string) error {
	if err := fsutil.WriteFile(fsys, fsys.PathJoin(dir, FormatFile), fmt.Appendln(nil, Format)); err != nil {
		return fmt.Errorf("write to the data directory: %w", err)
	}
	return nil
}

// RaiseFormat gives a directory of an earlier format the current one. It leaves alone a directory that
// has no format yet, such as a restore that is not finished.
func RaiseFormat(fsys vfs.FS, dir string) error {
	text, err := fsutil.ReadFile(fsys, fsys.PathJoin(dir, FormatFile))
	if errors.Is(err, fs.ErrNotExist) || bytes.Equal(text, fmt.Appendln(nil, Format)) {
		return nil
	}
	return writeFormat(fsys, dir)
}
