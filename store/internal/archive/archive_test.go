package archive

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

var contents = map[string]string{"a/one": "first", "a/empty": "", "b/two": "second"}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stream archives contents, one file of which grows after it is listed.
func stream(t testing.TB) []byte {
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

func anySize(int64) error { return nil }

func TestExtractedFilesAreAsListedAndSurviveAPowerLoss(t *testing.T) {
	target := vfs.NewCrashableMem()
	check(t, Extract(target, "/to", bytes.NewReader(stream(t)), anySize))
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
		if Extract(vfs.NewMem(), "/to", bytes.NewReader(sound[:at]), anySize) == nil {
			t.Errorf("extracted the first %d of %d bytes", at, len(sound))
		}
		for bit := range 8 {
			damaged := slices.Clone(sound)
			damaged[at] ^= 1 << bit
			if Extract(vfs.NewMem(), "/to", bytes.NewReader(damaged), anySize) == nil {
				t.Fatalf("extracted %q", damaged)
			}
		}
	}
}

func manifest(list []byte) []byte {
	b := append(binary.BigEndian.AppendUint32(nil, uint32(len(list))), list...)
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(list, wire.Castagnoli))
}

func TestImpossibleListIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	for files, want := range map[string]string{
		`{"dir":"..","name":"stray"}`:      "outside",
		`{"dir":"a","name":"../../stray"}`: "outside",
		`{"dir":"a","name":"c/../b"}`:      "outside",
		`{"dir":".","name":"a"}`:           "outside",
		`{"dir":"a","name":""}`:            "outside",
		`{"dir":"a","name":"b"}`:           "listed twice",
		`{"dir":"a","name":"c","size":-1}`: "size -1",
	} {
		b := append(manifest([]byte(`[{"dir":"a","name":"b"},`+files+`]`)), make([]byte, 2*crc32.Size)...)
		target := vfs.NewMem()
		err := Extract(target, "/to", bytes.NewReader(b), anySize)
		if written, _ := target.List("/"); err == nil || !strings.Contains(err.Error(), want) || len(written) > 0 {
			t.Errorf("%s: error %v, want %q; wrote %q", files, err, want, written)
		}
	}
}

// The list gets a sound checksum, or the fuzzer would never get past it.
func FuzzExtract(f *testing.F) {
	sound := stream(f)
	listEnd := 4 + binary.BigEndian.Uint32(sound)
	f.Add(sound[4:listEnd], sound[listEnd+crc32.Size:])
	f.Add([]byte(`[{"dir":"a","name":"b"},{"dir":"a","name":"c"}]`), make([]byte, 2*crc32.Size))
	f.Fuzz(func(t *testing.T, list, rest []byte) {
		target, b := vfs.NewMem(), append(manifest(list), rest...)
		err := Extract(target, "/to", bytes.NewReader(b), anySize)
		if top, _ := target.List("/"); len(top) > 0 && !slices.Equal(top, []string{"to"}) {
			t.Fatalf("the root has %q", top)
		}
		if err != nil {
			return
		}
		files, err := readManifest(bytes.NewReader(b))
		check(t, err)
		for _, f := range files {
			got, err := fsutil.ReadFile(target, target.PathJoin("/to", f.Dir, f.Name))
			if err != nil || int64(len(got)) != f.Size || !bytes.HasPrefix(rest, got) {
				t.Fatalf("%+v has %q, error %v", f, got, err)
			}
			rest = rest[len(got)+crc32.Size:]
		}
	})
}
