package originlog

import (
	"errors"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// durableFileName is a file beside the segments that says how far the log was fsynced, in the form
// of the next frame's header. Without it, entries that are cut off or damaged at the end would
// pass for a torn tail. It is written before each acknowledgement and never synced: a version
// that is old, torn or missing only claims less.
const durableFileName = "durable"

func (f files) durablePath() string { return f.fs.PathJoin(f.dir, durableFileName) }

// noteDurable overlooks errors, which also only make the file claim less.
func (d *disk) noteDurable(durable ident.Seq) {
	if d.durableFile == nil {
		file, err := d.fs.OpenReadWrite(d.durablePath(), vfs.WriteCategoryUnspecified)
		if err != nil {
			return
		}
		d.durableFile = file
	}
	_, _ = d.durableFile.WriteAt(encodeFrame([]entry.Batch{{Origin: d.origin, First: durable + 1}}), 0)
}

func (d *disk) closeWitness() {
	if d.durableFile != nil {
		_ = d.durableFile.Close()
	}
}

// readDurable is a seq up to which the log is known to have been durable.
func (f files) readDurable() (ident.Seq, error) {
	content, err := fsutil.ReadFile(f.fs, f.durablePath())
	if header, ok := decodeHeader(content, f.origin.Incarnation); ok {
		return header.first - 1, nil
	} else if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	return 0, err
}
