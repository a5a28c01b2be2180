package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/messagelog"
	"github.com/braidmq/braidmq/store/internal/query"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// Once Verify has worked for verifyWork, it rests for verifyRestRatio times as long as it has worked.
	verifyWork      = 10 * time.Millisecond
	verifyRestRatio = 4
)

// Verify reads the store from the disk, past every cache, and checks every checksum. It runs beside everything else,
// and mostly rests. Only a damage.Err means damage: Verify also fails without space for a copy of Pebble's log.
func (s *Store) Verify(ctx context.Context) error { return s.verify(ctx, verifyRestRatio) }

// VerifyWithoutRests is Verify for a store that serves nobody meanwhile.
func (s *Store) VerifyWithoutRests(ctx context.Context) error { return s.verify(ctx, 0) }

func (s *Store) verify(ctx context.Context, restRatio int) error {
	working, cancel := context.WithCancel(ctx)
	defer cancel()
	unregister := context.AfterFunc(s.running, cancel)
	defer unregister()
	p := wake.NewPacer(working, verifyWork, restRatio)
	err := s.verifyTables(working, p)
	if err == nil {
		err = s.verifyLog(working, p.Pause)
	}
	if err == nil {
		return nil
	}
	if working.Err() != nil { // A check that was interrupted proves nothing about the files.
		err = cmp.Or(ctx.Err(), errClosed)
	}
	return s.health.Note(fmt.Errorf("verify the store: %w", err))
}

// verifyTables reads a checkpoint, because Pebble's compactions cannot delete its hard links.
func (s *Store) verifyTables(ctx context.Context, pacer *wake.Pacer) (err error) {
	root, original := s.newScratchPath(), s.path(currentDir, tablesDir)
	defer func() { err = errors.Join(err, s.fs.RemoveAll(root)) }()
	done, err := s.tryCheckpoint(root)
	for ; err == nil && !done; done, err = s.tryCheckpoint(root) {
		if !wake.Sleep(ctx, verifyWork) {
			return ctx.Err()
		}
		pacer.Resume()
	}
	if err != nil {
		return err
	}
	if err := kv.Inspect(s.fs, root, func(kv.Reader) error { return nil }); err != nil {
		return replacePath(err, root, original)
	}
	names, err := s.fs.List(root)
	for _, name := range names {
		path := s.fs.PathJoin(root, name)
		if err := kv.CheckFile(ctx, disk.Uncached(s.fs, pacer.Pause), path); err != nil {
			return replacePath(err, root, original)
		}
		if err := s.fs.Remove(path); err != nil {
			return err
		}
	}
	return err
}

// verifyLog opens a view for each segment and rests between views, so that it delays no trim or install.
func (s *Store) verifyLog(ctx context.Context, pause func() error) error {
	direct := disk.Uncached(s.fs, ctx.Err)
	for next, end := ident.Position(1), s.Head().Position; next <= end; {
		var err error
		next, err = query.Read(s, func(v *query.View) (ident.Position, error) {
			return v.Log.Check(direct, max(next, firstNeeded(v.Retention.Trimmed.Position, v.Head)), v.Head)
		})
		if err == nil {
			err = pause()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// firstNeeded returns the position from which the log must be intact. Open reads the last record even if it is trimmed.
func firstNeeded(trimmed, head ident.Position) ident.Position { return max(min(trimmed+1, head), 1) }

// copyChecker checks the files of a copy of the store that nothing has open, such as a snapshot.
type copyChecker struct {
	fs   vfs.FS
	root string
	log  *messagelog.Reader
	// The positions from next up to head are still to be checked.
	next, head ident.Position
}

func checkCopy(fsys vfs.FS, root string) error {
	c, err := inspectCopy(fsys, root)
	if err != nil {
		return err
	}
	names, err := fsys.List(fsys.PathJoin(root, tablesDir))
	for _, name := range names {
		if err := c.checkFile(tablesDir, name); err != nil {
			return err
		}
	}
	return errors.Join(err, c.checkLogThrough(c.head))
}

// inspectCopy checks the structure of the copy in root, and returns a checker for the contents of its files.
func inspectCopy(fsys vfs.FS, root string) (*copyChecker, error) {
	meta, err := inspectTables(fsys, root)
	head := meta.Head.Position
	c := &copyChecker{fs: fsys, root: root, next: firstNeeded(meta.Retention.Trimmed.Position, head), head: head}
	if err == nil {
		c.log, err = messagelog.Inspect(fsys, fsys.PathJoin(root, logDir))
	}
	if err == nil { // Only the first segment is looked for. If a later one is missing, the one before it looks too short.
		err = c.checkLogThrough(c.next)
	}
	return c, err
}

// inspectTables checks the closed tables of the copy in root, and returns their Meta.
func inspectTables(fsys vfs.FS, root string) (meta schema.Meta, err error) {
	err = kv.Inspect(fsys, fsys.PathJoin(root, tablesDir), func(tables kv.Reader) (err error) {
		meta, err = schema.GetMeta(tables)
		return err
	})
	return meta, err
}

func (c *copyChecker) checkFile(dir, name string) error {
	if dir == tablesDir {
		return kv.CheckFile(context.Background(), c.fs, c.fs.PathJoin(c.root, dir, name))
	}
	first, _ := messagelog.ParseName(name)
	return c.checkLogThrough(first)
}

// checkLogThrough checks the remaining segments up to the one that holds p.
func (c *copyChecker) checkLogThrough(p ident.Position) (err error) {
	for err == nil && c.next <= min(p, c.head) {
		c.next, err = c.log.Check(c.fs, c.next, c.head)
	}
	return err
}

// replacePath makes an error about temporary hard links name the original files, which an operator can still find.
func replacePath(err error, links, original string) error {
	return fmt.Errorf("%s%.0w", strings.ReplaceAll(err.Error(), links, original), err) // %.0w wraps err without its text.
}

// Digest is DigestInPieces without pauses.
func (e *engine) Digest() (state.Digest, error) { return e.DigestInPieces(func() error { return nil }) }

// DigestInPieces hashes the replicated state. Stores that have applied the same commits have the same
// digest. It reads every table, beside Apply, and calls pause between short pieces of that work. If
// pause fails, so does DigestInPieces. pause may sleep, but must not wait for another read of the store.
func (e *engine) DigestInPieces(pause func() error) (state.Digest, error) {
	e.files.RLock()
	defer e.files.RUnlock()
	if err := e.flushHoldingFiles(); err != nil {
		return state.Digest{}, err
	}
	view := e.tables.Flushed()
	defer view.Close()
	digest, err := schema.Digest(view, func() error {
		// An install that waits for e.files blocks every new reader, so the digest then skips its pauses.
		if !e.files.TryRLock() {
			return nil
		}
		e.files.RUnlock()
		return pause()
	})
	if err != nil {
		return state.Digest{}, e.health.ReadFailed(err)
	}
	return digest, nil
}
