// Package deploy tests the files beside it: it reads what they would run, and runs that.
package deploy

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const program = "../cmd/braidmq"

// binary is the braidmq of this tree.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "braidmq-deploy-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "braidmq")
	goCommand("build", "-ldflags=-s -w", "-o", binary, program)
	m.Run()
}

func goCommand(args ...string) string {
	output, err := exec.Command("go", args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		panic(fmt.Sprintf("go %q: %s", args, exit.Stderr))
	} else if err != nil {
		panic(err)
	}
	return string(output)
}

// Reading the program's directories also keeps go test from answering from its cache after they have changed.
func TestImageIsBuiltFromAllOfTheProgram(t *testing.T) {
	t.Parallel()
	ignored := strings.Split(read(t, "../.dockerignore"), "\n")
	for dir := range strings.Lines(goCommand("list", "-deps", "-f", "{{if and .Module .Module.Main}}{{slice .Dir (len .Module.Dir)}}{{end}}", program)) {
		dir = strings.TrimSpace(dir)
		_, err := os.ReadDir(".." + dir)
		must(t, err)
		top, _, _ := strings.Cut(dir[1:], "/")
		if slices.Contains(ignored, top) {
			t.Errorf(".dockerignore leaves out %s", dir)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}
