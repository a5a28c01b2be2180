//go:build unix

package bench

import (
	"errors"
	"os"
	"syscall"
	"testing"
)

// It lowers the limit of the whole process, so it cannot be parallel.
func TestTooFewOpenFilesAreNamed(t *testing.T) {
	target := Target{Nodes: []string{listen(t).Addr().String()}}
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 40, Max: limit.Max}))
	defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()

	s := specWithCount(FanOut, 50, 1)
	s.Concurrency, s.Cleanup = 50, 0
	_, err := Run(t.Context(), target, s, Observer{})
	expectError(t, err, "needs 67 open files, and the limit is 40")

	// Files that the process has open for other reasons are noticed only at a dial.
	for range 20 {
		file, err := os.Open(os.DevNull)
		must(t, err)
		defer file.Close()
	}
	s.Clients = 20
	if _, err := Run(t.Context(), target, s, Observer{}); !errors.Is(err, errOpenFiles) {
		t.Errorf("got %v", err)
	}
}
