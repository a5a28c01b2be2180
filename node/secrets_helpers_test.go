package node_test

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/node"
)

const firstToken, secondToken = "the-first-admin-token", "the-second-admin-token"

func bearer(token string) []string { return []string{"Authorization", "Bearer " + token} }

func newFile(t *testing.T, lines ...string) string {
	path := filepath.Join(t.TempDir(), "file")
	rewrite(t, path, lines...)
	return path
}

func rewrite(t *testing.T, path string, lines ...string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
}

// logCapture collects all that some nodes have logged, down to the debug level.
type logCapture struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (j *logCapture) attachTo(t *testing.T, config *node.Config) {
	config.Logger = slog.New(slog.NewTextHandler(io.MultiWriter(j, t.Output()), &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (j *logCapture) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *logCapture) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (j *logCapture) await(t *testing.T, words string) {
	t.Helper()
	eventually.Check(t, func() error {
		if !strings.Contains(j.String(), words) {
			return fmt.Errorf("the log lacks %q", words)
		}
		return nil
	})
}
