package testcluster

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// binaryDir is the temporary directory, made by Main, for the programs that the tests build.
var binaryDir string

// Main runs the tests of a package that starts clusters. Call it from TestMain.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "braidmq-clustertest-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binaryDir = dir
	// The tests mostly wait for elections and timers, so more run at once than there are cores. -parallel overrides this.
	if err := flag.Set("test.parallel", strconv.Itoa(max(6, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
	m.Run()
}

// Binary returns the path of braidmq, built from this source tree. It has the race detector if the test has it.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := currentBinary()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

var currentBinary = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	path := filepath.Join(binaryDir, "braidmq")
	info, ok := debug.ReadBuildInfo()
	raced := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	_, err = run(root, "go", "build", "-race="+strconv.FormatBool(raced), "-ldflags=-w", "-o", path, "./cmd/braidmq")
	return path, errors.Join(err, statSources(root))
})

// moduleRoot returns the root of the source tree. Every build starts with it, so it also checks that Main has run.
func moduleRoot() (string, error) {
	if binaryDir == "" {
		return "", errors.New("call testcluster.Main from TestMain")
	}
	root, err := run("", "go", "list", "-m", "-f", "{{.Dir}}", "github.com/braidmq/braidmq")
	return strings.TrimSpace(string(root)), err
}

// run runs a program in dir, and returns its standard output.
func run(dir, program string, args ...string) ([]byte, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return output, nil
}

// statSources stats every source file, so that go test uses no cached result once the program has changed.
func statSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), "."):
			return filepath.SkipDir
		case strings.HasSuffix(path, ".go") || entry.Name() == "go.mod":
			_, err = os.Stat(path)
		}
		return err
	})
}
