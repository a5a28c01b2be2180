package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/limits"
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
	words := strings.Fields(strings.TrimPrefix(string(content), "\uFEFF"))
	if len(words) > 1 || len(content) == limits.KiB {
		return "", fmt.Errorf("--token-file: %s holds something other than a token", name)
	}
	return strings.Join(words, ""), nil
}

func (name tokenFile) save(token string) error {
	if name == "" {
		return nil
	}
	if err := fsutil.WriteFile(vfs.Default, string(name), []byte(token+"\n")); err != nil {
		return fmt.Errorf("--token-file: %w", err)
	}
	return nil
}
