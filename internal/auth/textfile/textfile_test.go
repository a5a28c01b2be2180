package textfile_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestLinesAreNumberedAsAnEditorDoes(t *testing.T) {
	const text = "a\r\n\r\n b #c\t\r# d\n\n\r\ufeffe\n  # f\n\u00a0g"
	if got, want := maps.Collect(textfile.Lines(text)), map[int]string{1: "a", 3: "b #c", 7: "e", 9: "g"}; !maps.Equal(got, want) {
		t.Errorf("got %#v", got)
	}
}

func TestLoadNamesTheFlagAndTheFile(t *testing.T) {
	parse := func(text string) (string, error) {
		if text != "good" {
			return "", errors.New("it is bad")
		}
		return "parsed", nil
	}
	for path, want := range map[string]string{"": "", write(t, "\ufeffgood"): "parsed"} {
		if got, err := textfile.Load("flag", path, parse); got != want || err != nil {
			t.Errorf("%q: got %q, %v", path, got, err)
		}
	}
	for path, want := range map[string]string{
		write(t, "bad"):                    "it is bad",
		write(t, "\xff\xfeg\x00"):          "it is UTF-16: save it as UTF-8",
		write(t, "\xfe\xff\x00g"):          "it is UTF-16: save it as UTF-8",
		t.TempDir():                        "is a directory",
		filepath.Join(t.TempDir(), "none"): "no such file or directory",
	} {
		if _, err := textfile.Load("flag", path, parse); fmt.Sprint(err) != "--flag "+path+": "+want {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestReadRefusesRatherThanCuts(t *testing.T) {
	full := strings.Repeat("x", limits.MiB)
	if got, err := textfile.Read(write(t, full), limits.MiB); string(got) != full {
		t.Errorf("at the limit: got %d bytes, %v", len(got), err)
	}
	if _, err := textfile.Read(write(t, full+"x"), limits.MiB); fmt.Sprint(err) != "it is over the limit of 1MiB" {
		t.Errorf("past the limit: got %v", err)
	}
	if _, err := textfile.Read(filepath.Join(t.TempDir(), "none"), limits.MiB); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: got %v", err)
	}
}

const block = "-----BEGIN THING-----\nb25l\ndHdv\n-----END THING-----\n"

func TestPEMHoweverItWasSaved(t *testing.T) {
	for _, text := range []string{
		block + "subject=CN = a remark from openssl\n" + block,
		block + "\ufeff" + strings.ReplaceAll(block, "\n", "\r\n"),
		strings.ReplaceAll(block+block, "\n", " \r\r    "),
	} {
		if got, err := textfile.PEM(text); len(got) != 2 || string(got[1].Bytes) != "onetwo" {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

// A revocation list that is passed over would revoke nothing, and nobody would know.
func TestDamagedPEMBlockIsNotPassedOver(t *testing.T) {
	for _, damaged := range []string{block[:30], block[1:], block[22:], strings.Replace(block, "b25l", "b2!l", 1)} {
		for _, text := range []string{damaged + block, block + damaged} {
			if got, err := textfile.PEM(text); err == nil {
				t.Errorf("%q: got %d blocks", text, len(got))
			}
		}
	}
}

func TestKeyPairFromOneFileThatWindowsSaved(t *testing.T) {
	c := mqtttest.NewCertificate(t)
	both := write(t, "\ufeff"+strings.ReplaceAll(string(c.CertPEM)+string(c.KeyPEM), "\n", " \r\n"))
	if pairs, err := textfile.KeyPair(both, both); len(pairs) != 1 {
		t.Errorf("got %v", err)
	}
	cut := write(t, string(c.CertPEM)+string(c.CertPEM[:100]))
	if _, err := textfile.KeyPair(cut, both); !strings.Contains(fmt.Sprint(err), "--tls-cert "+cut+": a PEM block is damaged") {
		t.Errorf("a chain that is cut short: got %v", err)
	}
}
