// Package archive streams a directory of directories of files: List and Stream on one side, and Extract on the other.
// Unlike tar, it knows the stream's exact size before the first byte, which Raft's snapshots need.
//
// The stream is a 32-bit length, a JSON list of the files, and then each file's bytes. The list and each file are
// followed by their CRC-32C.
package archive

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	maxManifestBytes = 64 * limits.MiB
	// syncingFiles is how many files Extract syncs while it writes the next.
	syncingFiles = 4
)

type file struct {
	Dir  string `json:"dir"`
	Name string `json:"name"`
	Size int64  `json:"size"`
}

func (f file) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("file %q: %w", f.Name, err)
}

// Archive is the files under a root, each at the length that it had when listed.
type Archive struct {
	// Check, if set, is called before each file is streamed. An error from it ends the stream.
	Check func(dir, name string) error
	// Sent, if set, is called after each file is streamed.
	Sent func(dir, name string)

	fs       vfs.FS
	root     string
	files    []file
	manifest []byte
}

// List lists the files in the given directories of root.
func List(fsys vfs.FS, root string, dirs ...string) (*Archive, error) {
	a := &Archive{fs: fsys, root: root}
	for _, dir := range dirs {
		names, err := fsys.List(fsys.PathJoin(root, dir))
		if err != nil {
			return nil, err
		}
		slices.Sort(names)
		for _, name := range names {
			info, err := fsys.Stat(fsys.PathJoin(root, dir, name))
			if err != nil {
				return nil, err
			}
			a.files = append(a.files, file{Dir: dir, Name: name, Size: info.Size()})
		}
	}
	list, err := json.Marshal(a.files)
	a.manifest = append(binary.BigEndian.AppendUint32(nil, uint32(len(list))), list...)
	a.manifest = binary.BigEndian.AppendUint32(a.manifest, crc32.Checksum(list, wire.Castagnoli))
	return a, err
}

// Size is the number of bytes that Stream writes.
func (a *Archive) Size() int64 {
	size := int64(len(a.manifest))
	for _, f := range a.files {
		size += f.Size + crc32.Size
	}
	return size
}

// Stream writes the archive to w.
func (a *Archive) Stream(w io.Writer) error {
	if _, err := w.Write(a.manifest); err != nil {
		return err
	}
	for _, f := range a.files {
		if a.Check != nil {
			if err := a.Check(f.Dir, f.Name); err != nil {
				return err
			}
		}
		source, err := a.fs.Open(a.fs.PathJoin(a.root, f.Dir, f.Name))
		if err != nil {
			return err
		}
		if err := errors.Join(writeSummed(w, source, f.Size), source.Close()); err != nil {
			return err
		}
		if a.Sent != nil {
			a.Sent(f.Dir, f.Name)
		}
	}
	return nil
}

// Extract durably writes the files of a stream under root. It first tells prepare their size in bytes.
func Extract(fsys vfs.FS, root string, r io.Reader, prepare func(size int64) error) error {
	files, err := readManifest(r)
	if err != nil {
		return fmt.Errorf("the list of files: %w", err)
	}
	var size int64
	for _, f := range files {
		size += min(f.Size, math.MaxInt64-size)
	}
	if err := prepare(size); err != nil {
		return err
	}
	var syncs errgroup.Group
	syncs.SetLimit(syncingFiles)
	dirs := map[string]bool{}
	for _, f := range files {
		dir := fsys.PathJoin(root, f.Dir)
		dirs[dir] = true
		written, err := extractFile(fsys, dir, f, r)
		if err != nil {
			return errors.Join(f.explain(err), syncs.Wait())
		}
		syncs.Go(func() error { return f.explain(errors.Join(written.Sync(), written.Close())) })
	}
	if err := syncs.Wait(); err != nil {
		return err
	}
	for dir := range dirs {
		if err := fsutil.SyncDir(fsys, dir); err != nil {
			return err
		}
	}
	return nil
}

func readManifest(r io.Reader) (files []file, err error) {
	var length uint32
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	if length > maxManifestBytes {
		return nil, fmt.Errorf("it claims %d bytes", length)
	}
	var list bytes.Buffer
	err = readSummed(&list, r, int64(length))
	if err == nil {
		err = json.Unmarshal(list.Bytes(), &files)
	}
	if err == nil {
		err = checkFiles(files)
	}
	return files, err
}

func checkFiles(files []file) error {
	seen := map[[2]string]bool{}
	for _, f := range files {
		place := [2]string{f.Dir, f.Name}
		switch {
		case !isName(f.Dir) || !isName(f.Name):
			return fmt.Errorf("file %q in %q lies outside the archive's directories", f.Name, f.Dir)
		case seen[place]:
			return fmt.Errorf("file %q in %q is listed twice", f.Name, f.Dir)
		case f.Size < 0:
			return fmt.Errorf("file %q in %q has size %d", f.Name, f.Dir, f.Size)
		}
		seen[place] = true
	}
	return nil
}

func isName(s string) bool { return filepath.IsLocal(s) && s != "." && s == filepath.Base(s) }

// extractFile returns the file that it has written, which is still open.
func extractFile(fsys vfs.FS, dir string, f file, r io.Reader) (vfs.File, error) {
	if err := fsutil.MkdirAll(fsys, dir); err != nil {
		return nil, err
	}
	target, err := fsys.Create(fsys.PathJoin(dir, f.Name), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	if err := readSummed(target, r, f.Size); err != nil {
		return nil, errors.Join(err, target.Close())
	}
	return target, nil
}

// writeSummed copies size bytes, and then writes their checksum.
func writeSummed(w io.Writer, r io.Reader, size int64) error {
	hash := crc32.New(wire.Castagnoli)
	if _, err := io.CopyN(io.MultiWriter(hash, w), r, size); err != nil {
		return err
	}
	return binary.Write(w, binary.BigEndian, hash.Sum32())
}

// readSummed copies size bytes, and verifies the checksum that follows them.
func readSummed(w io.Writer, r io.Reader, size int64) error {
	hash := crc32.New(wire.Castagnoli)
	var want uint32
	_, err := io.CopyN(io.MultiWriter(hash, w), r, size)
	if err == nil {
		err = binary.Read(r, binary.BigEndian, &want)
	}
	if err == nil && hash.Sum32() != want {
		err = fmt.Errorf("%w: checksum mismatch", damage.Err)
	}
	return err
}
