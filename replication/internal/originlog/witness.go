package originlog

import (
	"errors"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// witnessName is a file beside the segments that says how far the log was fsynced, in the form
// of the next frame's header. Without it, entries that are cut off or damaged at the end would
// pass for a torn tail. It is written before each acknowledgement and never synced: a version
// that is old, torn or missing only claims less.
const witnessName = "durable"

func (f files) witnessPath() string { return f.fs.PathJoin(f.dir, witnessName) }

// witness overlooks errors, which also only make the file claim less.
func (d *disk) witness(durable ident.Seq) {
	if d.witnessFile == nil {
		file, err := d.fs.OpenReadWrite(d.witnessPath(), vfs.WriteCategoryUnspecified)
		if err != nil {
			return
		}
		d.witnessFile = file
	}
	_, _ = d.witnessFile.WriteAt(encodeFrame([]entry.Batch{{Origin: d.origin, First: durable + 1}}), 0)
}

func (d *disk) closeWitness() {
	if d.witnessFile != nil {
		_ = d.witnessFile.Close()
	}
}

// witnessed is a seq up to which the log is known to have been durable.
func (f files) witnessed() (ident.Seq, error) {
	content, err := fsutil.ReadFile(f.fs, f.witnessPath())
	if header, ok := decodeHeader(content, f.origin.Incarnation); ok {
		return header.first - 1, nil
	} else if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	return 0, err
}
