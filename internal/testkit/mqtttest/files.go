package mqtttest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/braidmq/braidmq/internal/auth/passwd"
)

// TempFile writes text to a new temporary file, and returns its path.
func TempFile(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// PasswordLine returns a line for a password file, with a new salt each time.
func PasswordLine(t testing.TB, user, password string) string {
	t.Helper()
	hash, err := passwd.NewHash(passwd.PBKDF2, password)
	must(t, err)
	return user + ":" + hash.Encode() + "\n"
}

// UseTempConfigDir is for TestMain. It keeps nodes from writing a cluster key into the developer's XDG_CONFIG_HOME.
func UseTempConfigDir() (remove func()) {
	dir, err := os.MkdirTemp("", "braidmq-user-")
	if err == nil {
		err = os.Setenv("XDG_CONFIG_HOME", dir)
	}
	if err != nil {
		panic(err)
	}
	return func() { _ = os.RemoveAll(dir) }
}
