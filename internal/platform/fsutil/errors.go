package fsutil

import (
	"errors"
	"io"
	"io/fs"
	"syscall"
)

// IsFull reports whether err says that the disk, or the user's quota, has no room.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// IsMissing reports whether err says that a file, or the part of it that was read, is not there.
func IsMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
