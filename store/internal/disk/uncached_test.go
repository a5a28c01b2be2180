package disk_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/store/internal/disk"
)

// On a real file, since direct reads refuse what is not aligned.
func TestUncachedReadsAnyPartOfAFile(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{0, 1, 4096, 256 << 10, 700_001} {
		content, path := make([]byte, size), filepath.Join(t.TempDir(), "file")
		_, _ = rand.NewChaCha8([32]byte{}).Read(content)
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		f, err := disk.Uncached(vfs.Default, func() error { return nil }).Open(path)
		if err != nil {
			t.Fatal(err)
		}
		for range 40 {
			at, got := random.IntN(size+5000), make([]byte, 1+random.IntN(size+10))
			want := content[min(at, size):min(at+len(got), size)]
			n, err := f.ReadAt(got, int64(at))
			if !bytes.Equal(got[:n], want) || n == len(got) && err != nil || n < len(got) && !errors.Is(err, io.EOF) {
				t.Fatalf("%d bytes at %d of %d: got %d (%v), want %d", len(got), at, size, n, err, len(want))
			}
		}
		if err := f.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
