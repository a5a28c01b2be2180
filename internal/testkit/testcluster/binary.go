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

const module = "github.com/braidmq/braidmq"

// binaryDir is where Main keeps the programs that it builds.
var binaryDir string

var errNoMain = errors.New("call clustertest.Main from TestMain")

// Main runs the tests of a package that starts clusters. Call it from TestMain.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "braidmq-clustertest-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binaryDir = dir
	// Tests mostly wait for elections and timers. The command line, read later, overrides this.
	if err := flag.Set("test.parallel", strconv.Itoa(max(6, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
	m.Run()
}

// Binary is the program that the nodes run, so that a test can run its other commands.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := currentBinary()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

var currentBinary = sync.OnceValues(build)

// build compiles cmd/braidmq, with the race detector if the test has it.
func build() (string, error) {
	if binaryDir == "" {
		return "", errNoMain
	}
	path := filepath.Join(binaryDir, "braidmq")
	args := []string{"build", "-o", path}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if _, err := goCommand(append(args, module+"/cmd/braidmq")...); err != nil {
		return "", err
	}
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	return path, statSources(root)
}

func moduleRoot() (string, error) { return goCommand("list", "-m", "-f", "{{.Dir}}", module) }

func goCommand(args ...string) (string, error) {
	output, err := exec.CommandContext(context.Background(), "go", args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return strings.TrimSpace(string(output)), nil
}

// statSources looks at the program's sources, so that go test does not answer
// from its cache after they have changed.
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
