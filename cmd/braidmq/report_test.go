package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/node"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return value
}

func TestEveryCommandThatReportsHasJSON(t *testing.T) {
	t.Parallel()
	silent := []string{"serve", "demo", "passwd", "keygen", "pub", "help"}
	for _, cmd := range visibleCommands(rootCommand(io.Discard)) {
		reports := !cmd.HasAvailableSubCommands() && !slices.Contains(silent, cmd.Name()) && cmd.Parent().Name() != "completion"
		if reports && cmd.Flags().Lookup(jsonFlag) == nil {
			t.Errorf("%s has no --json", cmd.CommandPath())
		}
	}
	braidmq(t, "version").expect(t, decode[buildInfo](t, braidmq(t, "version", "--json").stdout).String()+"\n")
}

func TestBackupAndRestoreAsJSON(t *testing.T) {
	t.Parallel()
	b, file := startBroker(t, node.Config{}), filepath.Join(t.TempDir(), "monday.tar")
	b.pub(t, "a", "m").expect(t, "")
	toFile, toPipe := b.runAPICommand(t, "backup", file, "--json"), b.runAPICommand(t, "backup", "-", "--json")
	_, afterProgress, _ := strings.Cut(toPipe.stderr, "{")
	for said, content := range map[string]string{toFile.stdout: readFile(t, file), "{" + afterProgress: toPipe.stdout} {
		made := decode[backupReport](t, said)
		if made.SHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte(content))) || made.Bytes != uint64(len(content)) || made.Position != 1 {
			t.Errorf("got %+v for %d bytes", made, len(content))
		}
	}
	o := braidmq(t, "restore", file, "--data", t.TempDir(), "--node-id", "new", "--json")
	if restored := decode[node.DataReport](t, o.stdout); restored.NodeID != "new" || restored.Position != 1 {
		t.Errorf("got %+v", o)
	}
}

func TestRecoverAsJSON(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	a := start(t, "a", dir)
	b := launch(t, node.Config{NodeID: "b", DataDir: t.TempDir(), Join: []string{a.ClusterAddr()}})
	must(t, b.WaitReady(testContext(t)))
	must(t, b.Close())
	must(t, a.Close())

	o := braidmq(t, "recover", "--data", dir, "--json")
	o.expectOneLine(t, "add --force")
	found := decode[recoveryReport](t, o.stdout)
	if !slices.Equal(found.Others, []string{"b"}) || found.Recovered != nil {
		t.Errorf("got %+v", o)
	}
	o = braidmq(t, "recover", "--data", dir, "--json", "--force")
	if after := decode[recoveryReport](t, o.stdout).Recovered; o.status != 0 || after == nil || after.Generation == found.Generation || len(after.Others) != 0 {
		t.Errorf("got %+v", o)
	}
}
