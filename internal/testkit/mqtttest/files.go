package mqtttest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/braidmq/braidmq/internal/auth/passwd"
)

// File returns the path of a new file that has text.
func File(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// PasswordLine is a line of a password file, with a new salt each time.
func PasswordLine(t testing.TB, user, password string) string {
	t.Helper()
	hash, err := passwd.NewHash(passwd.PBKDF2, password)
	must(t, err)
	return user + ":" + hash.Encode() + "\n"
}

// OwnConfigDir keeps the cluster key that nodes make out of the developer's own directory.
// Call it from TestMain, and its result once the tests have run.
func OwnConfigDir() (remove func()) {
	dir, err := os.MkdirTemp("", "braidmq-user-")
	if err == nil {
		err = os.Setenv("XDG_CONFIG_HOME", dir)
	}
	if err != nil {
		panic(err)
	}
	return func() { _ = os.RemoveAll(dir) }
}
