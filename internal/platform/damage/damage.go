// Package damage has the error for a damaged data directory, [Err]. It also tells the operator how to
// rebuild the node, and leaves a note that keeps the node from starting as if nothing had happened.
package damage

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Err is wrapped by every error that means that stored bytes are wrong or missing. An I/O
// error or a full disk is not damage.
var Err = errors.New("damaged")

// In returns an error that wraps Err and names the damaged file.
func In(path string, cause error) error { return fmt.Errorf("%s is %w: %w", path, Err, cause) }

const noteFile = "DAMAGED"

type explained struct{ error }

func (e explained) Unwrap() error { return e.error }

// Explain adds the steps of a rebuild to an error that wraps Err, once. Other errors stay as they are.
func Explain(dir string, err error) error {
	if _, done := errors.AsType[explained](err); done || !errors.Is(err, Err) {
		return err
	}
	return explained{fmt.Errorf("%w. Move %s aside, and start the node again with the same --node-id and with --join: "+
		"the other voters rebuild it. Under --ack local, first copy FORMAT and origin/ into the new directory, or what this "+
		"node had not shipped is lost. A cluster of one needs braidmq restore, and loses what came after its backup", err, dir)}
}

// Record notes damage that a start would not find at once. It creates the note directly, and not through
// a temporary file, since a full disk may allow an empty file and nothing more.
func Record(fsys vfs.FS, dir string, cause error) error {
	note, err := fsys.Create(fsys.PathJoin(dir, noteFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(note, cause)
	return errors.Join(err, note.Sync(), note.Close(), fsutil.SyncDir(fsys, dir))
}

// Recorded returns an error that wraps Err if Record has left a note in dir.
func Recorded(fsys vfs.FS, dir string) error {
	path := fsys.PathJoin(dir, noteFile)
	cause, err := fsutil.ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("an earlier run found the data directory %w, and noted in %s: %q", Err, path, strings.TrimSpace(string(cause)))
}
