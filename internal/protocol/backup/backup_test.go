package backup_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/protocol/backup"
)

var (
	content  = strings.Repeat("a store's export ", 100)
	manifest = backup.Manifest{Format: 1, Node: "a", Generation: 7, Taken: time.Unix(1e9, 0).UTC(), Position: 9, StoreBytes: int64(len(content))}
)

func sample(t *testing.T) []byte {
	t.Helper()
	var file bytes.Buffer
	if err := backup.Write(&file, manifest, strings.NewReader(content)); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func read(file []byte) (m backup.Manifest, store []byte, err error) {
	m, err = backup.Read(bytes.NewReader(file), func(_ backup.Manifest, r io.Reader) (err error) {
		store, err = io.ReadAll(r)
		return err
	})
	return m, store, err
}

// Tar's padding means nothing, so a change there may pass.
func TestEveryFlipAndCutIsRefusedOrChangesNothing(t *testing.T) {
	file, refused := sample(t), 0
	if m, store, err := read(file); err != nil || m != manifest || string(store) != content {
		t.Fatalf("the sound backup gave %+v, %v", m, err)
	}
	for at := range file {
		flipped := bytes.Clone(file)
		flipped[at] ^= 1 << (at % 8)
		for _, damaged := range [][]byte{flipped, file[:at]} {
			switch m, store, err := read(damaged); {
			case errors.Is(err, backup.ErrDamaged), errors.Is(err, backup.ErrNotBackup):
				refused++
			case err != nil || m != manifest || string(store) != content:
				t.Fatalf("damage at byte %d gave %+v, %v", at, m, err)
			}
		}
	}
	if refused < 2*len(content) {
		t.Errorf("only %d were refused", refused)
	}
}

func TestStoreThatEndsEarlyGivesNoBackup(t *testing.T) {
	if err := backup.Write(io.Discard, manifest, strings.NewReader(content[1:])); err == nil {
		t.Error("a short store was written")
	}
}

func TestTarAndSha256sumCheckABackup(t *testing.T) {
	if _, err := exec.LookPath("sha256sum"); err != nil {
		t.Skip(err)
	}
	check := exec.CommandContext(t.Context(), "sh", "-c", "tar xf backup.tar && sha256sum -c SHA256SUMS")
	check.Dir = t.TempDir()
	if err := os.WriteFile(filepath.Join(check.Dir, "backup.tar"), sample(t), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := check.CombinedOutput(); err != nil || bytes.Count(out, []byte("\n")) != 2 {
		t.Errorf("%v: %s", err, out)
	}
}
