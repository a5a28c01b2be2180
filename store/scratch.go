package store

import (
	"crypto/rand"
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

var errNoScratchRoom = errors.New("the disk has too little room for temporary files")

// UploadFile creates a temporary file for an upload. It fails unless the disk has room for all that
// MQTT and HTTP may upload at once, so that uploads never take the space that apply needs.
func (s *Store) UploadFile() (budget.File, error) {
	if !s.Room().Fits(2 * limits.InboundBytes) {
		return nil, errNoScratchRoom
	}
	if err := s.fs.MkdirAll(s.path(scratchDir), 0o700); err != nil {
		return nil, err
	}
	path := s.path(scratchDir, rand.Text())
	file, err := s.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	return uploadFile{file, s.fs, path}, nil
}

type uploadFile struct {
	vfs.File
	fs   vfs.FS
	path string
}

func (f uploadFile) Close() error { return errors.Join(f.File.Close(), f.fs.Remove(f.path)) }
