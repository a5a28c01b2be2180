package archive

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/wire"
)

var contents = map[string]string{"a/one": "first", "a/empty": "", "b/two": "second"}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stream archives contents, one file of which grows after it is listed.
func stream(t *testing.T) []byte {
	source := vfs.NewMem()
	for name, data := range contents {
		check(t, fsutil.MkdirAll(source, source.PathDir("/from/"+name)))
		check(t, fsutil.WriteFile(source, "/from/"+name, []byte(data)))
	}
	a, err := List(source, "/from", "a", "b")
	check(t, err)
	check(t, fsutil.WriteFile(source, "/from/a/one", []byte("first, and more")))
	var out bytes.Buffer
	check(t, a.Stream(&out))
	if int64(out.Len()) != a.Size() {
		t.Fatalf("streamed %d bytes but announced %d", out.Len(), a.Size())
	}
	return out.Bytes()
}

func TestExtractedFilesAreAsListedAndSurviveAPowerLoss(t *testing.T) {
	target := vfs.NewCrashableMem()
	check(t, Extract(target, "/to", bytes.NewReader(stream(t))))
	target = target.CrashClone(vfs.CrashCloneCfg{})
	for name, want := range contents {
		if got, err := fsutil.ReadFile(target, "/to/"+name); err != nil || string(got) != want {
			t.Errorf("%s has %q, error %v; want %q", name, got, err, want)
		}
	}
}

func TestEveryCutAndEveryFlippedBitIsRefused(t *testing.T) {
	sound := stream(t)
	for at := range sound {
		if Extract(vfs.NewMem(), "/to", bytes.NewReader(sound[:at])) == nil {
			t.Errorf("extracted the first %d of %d bytes", at, len(sound))
		}
		for bit := range 8 {
			damaged := slices.Clone(sound)
			damaged[at] ^= 1 << bit
			if Extract(vfs.NewMem(), "/to", bytes.NewReader(damaged)) == nil {
				t.Fatalf("extracted %q", damaged)
			}
		}
	}
}

func TestFileOutsideTheRootIsRefused(t *testing.T) {
	for _, list := range []string{`[{"dir":"..","name":"stray"}]`, `[{"dir":"a","name":"../../stray"}]`} {
		b := append(binary.BigEndian.AppendUint32(nil, uint32(len(list))), list...)
		b = binary.BigEndian.AppendUint32(b, crc32.Checksum([]byte(list), wire.Castagnoli))
		target := vfs.NewMem()
		err := Extract(target, "/to", bytes.NewReader(append(b, 0, 0, 0, 0)))
		if _, missing := target.Stat("/stray"); err == nil || !strings.Contains(err.Error(), "outside") || !errors.Is(missing, fs.ErrNotExist) {
			t.Errorf("%s: error %v, and looking for the file gives %v", list, err, missing)
		}
	}
}
