package testcluster

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

// previousRelease is the commit that clusters must be able to upgrade from. .ci/run reads it from this line.
const previousRelease = "bfb7f8f4c9cec027bda28c08b1d37e7356fa689c"

var errNoRelease = errors.New("this copy of the repository lacks the previous release: get it with git fetch origin " + previousRelease)

// PreviousRelease returns the path of the previous release's braidmq, built from this repository's history. If the
// commit is missing, it skips the test, or fails it in CI.
func PreviousRelease(t testing.TB) string {
	t.Helper()
	binary, err := BuildPreviousRelease()
	if errors.Is(err, errNoRelease) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// BuildPreviousRelease makes the build that PreviousRelease returns, once. Call it to start that slow build early.
var BuildPreviousRelease = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	if _, err := run(root, "git", "cat-file", "-e", previousRelease+"^{commit}"); err != nil {
		return "", fmt.Errorf("%w (%w)", errNoRelease, err)
	}
	archive, err := run(root, "git", "archive", "--format=zip", "-0", previousRelease)
	if err != nil {
		return "", err
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return "", err
	}
	source, binary := filepath.Join(binaryDir, "previous-source"), filepath.Join(binaryDir, "braidmq-previous")
	if err := os.CopyFS(source, files); err != nil {
		return "", err
	}
	_, err = run(source, "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", binary, "./cmd/braidmq")
	return binary, err
})
