package disk

import (
	"errors"
	"io"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// windowBytes is large enough that Go allocates it on a page boundary, as direct reads require.
	windowBytes = 256 << 10
	blockBytes  = 4096
)

// Uncached returns a file system whose ReadAt bypasses the kernel's cache where the system allows that. It suits
// reading files from start to end. It calls before ahead of each read of the device, and fails if before does.
func Uncached(fsys vfs.FS, before func() error) vfs.FS { return uncached{fsys, before} }

type uncached struct {
	vfs.FS
	before func() error
}

func (u uncached) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	f, err := u.FS.Open(path, options...)
	if err != nil {
		return nil, err
	}
	if f.Fd() != vfs.InvalidFd {
		bypassCache(f.Fd())
	}
	return &windowedFile{File: f, before: u.before, window: make([]byte, 0, windowBytes)}, nil
}

// windowedFile serves ReadAt from a window that it fills by aligned reads.
type windowedFile struct {
	vfs.File
	before func() error
	window []byte
	start  int64
}

func (w *windowedFile) ReadAt(p []byte, at int64) (n int, _ error) {
	for n < len(p) {
		if !w.holds(at) {
			if err := w.move(at); err != nil {
				return n, err
			}
		}
		copied := copy(p[n:], w.window[at-w.start:])
		n, at = n+copied, at+int64(copied)
	}
	return n, nil
}

func (w *windowedFile) holds(at int64) bool {
	return at >= w.start && at < w.start+int64(len(w.window))
}

func (w *windowedFile) move(at int64) error {
	if err := w.before(); err != nil {
		return err
	}
	w.start = at - at%blockBytes
	n, err := w.File.ReadAt(w.window[:windowBytes], w.start)
	w.window = w.window[:n]
	switch {
	case w.holds(at):
		return nil
	case err == nil, errors.Is(err, syscall.EINVAL) && n > 0: // After a short read, Go tries an unaligned one at the file's end.
		return io.EOF
	}
	return err
}
