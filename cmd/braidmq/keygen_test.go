package main

import (
	"path/filepath"
	"testing"

	"github.com/braidmq/braidmq/internal/auth/webtoken"
)

func secretFile(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "secret")
	braidmq(t, "keygen", path).expect(t, "")
	return path
}

func TestKeygenMakesAPrivateFileAndReplacesNone(t *testing.T) {
	path := secretFile(t)
	expectMode(t, path, 0o600)
	first := readFile(t, path)
	braidmq(t, "keygen", path).expectOneLine(t, path, "exists")
	if readFile(t, path) != first {
		t.Error("the secret has changed")
	}
	// A JWT secret has the strictest requirements.
	second := braidmq(t, "keygen").stdout
	if keys, err := webtoken.ParseSecrets(first + second); len(keys) != 2 || first == second {
		t.Errorf("%q and %q in one file: %v", first, second, err)
	}
}
