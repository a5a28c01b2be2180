package store

import (
	"context"
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/seglog"
)

// copyChecker checks the files of a copy of the store that nothing has open.
type copyChecker struct {
	fs   vfs.FS
	root string
	log  *seglog.Reader
	// The log is unchecked from next up to head.
	next, head ident.Position
}

// inspectCopy checks all but the contents of tables and segments.
func inspectCopy(fsys vfs.FS, root string) (*copyChecker, error) {
	c := &copyChecker{fs: fsys, root: root}
	err := kv.Inspect(fsys, fsys.PathJoin(root, tablesDir), func(tables kv.Reader) error {
		meta, err := schema.GetMeta(tables)
		c.next, c.head = firstNeeded(meta.Retention.Trimmed.Position, meta.Head.Position), meta.Head.Position
		return err
	})
	if err == nil {
		c.log, err = seglog.Inspect(fsys, fsys.PathJoin(root, logDir))
	}
	if err == nil { // from here on, a missing segment shows as a short one before it
		err = c.logThrough(c.next)
	}
	return c, err
}

// checkCopy checks every file.
func checkCopy(fsys vfs.FS, root string) error {
	c, err := inspectCopy(fsys, root)
	if err != nil {
		return err
	}
	names, err := fsys.List(fsys.PathJoin(root, tablesDir))
	for _, name := range names {
		if err := c.file(tablesDir, name); err != nil {
			return err
		}
	}
	return errors.Join(err, c.logThrough(c.head))
}

func (c *copyChecker) file(dir, name string) error {
	if dir == tablesDir {
		return kv.CheckFile(context.Background(), c.fs, c.fs.PathJoin(c.root, dir, name))
	}
	first, _ := seglog.First(name)
	return c.logThrough(first)
}

// logThrough checks the segments up to the one that holds p.
func (c *copyChecker) logThrough(p ident.Position) (err error) {
	for err == nil && c.next <= min(p, c.head) {
		c.next, err = c.log.Check(c.fs, c.next, c.head)
	}
	return err
}

// inCurrent makes an error about links in dir name the store's own files, which outlast them.
func (s *Store) inCurrent(err error, dir string, elem ...string) error {
	if err == nil {
		return nil
	}
	return renamedError{err, strings.ReplaceAll(err.Error(), dir, s.path(append([]string{currentDir}, elem...)...))}
}

type renamedError struct {
	error
	text string
}

func (e renamedError) Error() string { return e.text }
func (e renamedError) Unwrap() error { return e.error }
