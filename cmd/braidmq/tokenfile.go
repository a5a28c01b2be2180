package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// tokenFile is where sub keeps its place, as one value of --from. The empty name keeps none.
type tokenFile string

// load returns "" if there is no place yet.
func (name tokenFile) load() (string, error) {
	if name == "" {
		return "", nil
	}
	f, err := os.Open(string(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("--token-file: %w", err)
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() { // saving would replace it
		return "", errors.Join(fmt.Errorf("--token-file: %s is not a regular file", name), err)
	}
	content, err := io.ReadAll(io.LimitReader(f, limits.KiB))
	if err != nil {
		return "", fmt.Errorf("--token-file: %w", err)
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(content), "\uFEFF"))
	switch {
	case textfile.IsUTF16(content):
		return "", fmt.Errorf("--token-file: %s is UTF-16: save it as UTF-8", name)
	case len(content) == limits.KiB || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", fmt.Errorf("--token-file: %s holds something other than a token: name another file, or delete this one to start anew", name)
	}
	return token, nil
}

func (name tokenFile) save(token string) error {
	if name == "" {
		return nil
	}
	path := string(name)
	if target, err := filepath.EvalSymlinks(path); err == nil { // or the link itself would be replaced
		path = target
	}
	if err := fsutil.WriteFile(vfs.Default, path, []byte(token+"\n")); err != nil {
		return fmt.Errorf("--token-file: cannot save %s: %w", name, err)
	}
	return nil
}
