package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/protocol/backup"
)

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy a running cluster's data to a file",
		Long: `Copy a running cluster's messages, retained values and sessions to a new file, or with - to
standard output. Any node will do, and it goes on serving. The backup has all that a quorum had
acknowledged when it began, and its checksums are checked as it arrives.`,
		Example: `  braidmq backup monday.tar
  braidmq backup - --http 10.0.0.2:8080 --admin-token-file admin.token | zstd > monday.tar.zst`,
		Args:              oneArg,
		ValidArgsFunction: completeFileFirst,
	}
	stale := cmd.Flags().Bool("stale", false, "take what the node has, even if it has no quorum")
	return withAPI(cmd, func(c *apiClient, args []string) (err error) {
		var result backupReport
		fetch := func(to io.Writer) (err error) {
			result, err = fetchBackup(c, *stale, to)
			return err
		}
		if args[0] == "-" {
			err = fetch(cmd.OutOrStdout())
			cmd.SetOut(cmd.ErrOrStderr()) // The report must not end up in the backup.
		} else {
			err = writeNewFile(args[0], fetch)
		}
		if err != nil {
			return err
		}
		return report(cmd, result, printBackup)
	})
}

type backupReport struct {
	Bytes      uint64 `json:"bytes"`
	Generation string `json:"generation"`
	Position   uint64 `json:"position"`
	SHA256     string `json:"sha256"`
}

func printBackup(w io.Writer, r backupReport) {
	fmt.Fprintf(w, "backed up %s of cluster %s, up to position %d or later\nsha256 %s\n", humanize.IBytes(r.Bytes), r.Generation, r.Position, r.SHA256)
}

// fetchBackup verifies the backup's checksums while it copies.
func fetchBackup(c *apiClient, stale bool, to io.Writer) (backupReport, error) {
	ctx := c.cmd.Context()
	body, err := api.Open(ctx, c.caller, http.MethodGet, c.baseURL+"/v1/backup?stale="+strconv.FormatBool(stale))
	if err != nil {
		return backupReport{}, c.explain(http.MethodGet, err)
	}
	defer body.Close()
	hash := sha256.New()
	progress := newProgressReader(ctx, body, c.cmd.ErrOrStderr())
	copied := io.TeeReader(progress, io.MultiWriter(to, hash))
	manifest, err := backup.Read(copied, func(m backup.Manifest, _ io.Reader) error {
		progress.total = m.StoreBytes
		return nil
	})
	if err == nil {
		_, err = io.Copy(io.Discard, copied) // This copies tar's closing blocks.
	}
	if errors.Is(err, backup.ErrDamaged) {
		err = fmt.Errorf("%w; if the node broke off, its log says why", err)
	}
	if err != nil {
		return backupReport{}, fmt.Errorf("no backup was made: %w", cmp.Or(context.Cause(ctx), err))
	}
	return backupReport{
		Bytes: uint64(progress.done), Generation: manifest.Generation.String(), Position: uint64(manifest.Position), SHA256: hex.EncodeToString(hash.Sum(nil)),
	}, nil
}

// writeNewFile gives a file its name only once it is complete and synced.
func writeNewFile(path string, write func(io.Writer) error) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists: choose another name", path)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	partial, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".partial-")
	if err != nil {
		return fmt.Errorf("cannot write in the directory %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	if err = errors.Join(write(partial), partial.Sync(), partial.Close()); err == nil {
		return fsutil.Rename(vfs.Default, partial.Name(), path)
	}
	return errors.Join(err, os.Remove(partial.Name()))
}

// progressReader reads until ctx ends, and prints its progress once a second, in whole lines that also suit a job's log.
type progressReader struct {
	ctx  context.Context
	from io.Reader
	to   io.Writer
	// total is zero if the number of bytes is not known.
	done, total int64
	lastReport  time.Time
}

func newProgressReader(ctx context.Context, from io.Reader, to io.Writer) *progressReader {
	return &progressReader{ctx: ctx, from: from, to: to, lastReport: time.Now()}
}

func (p *progressReader) Read(b []byte) (int, error) {
	if err := context.Cause(p.ctx); err != nil {
		return 0, err
	}
	n, err := p.from.Read(b)
	p.done += int64(n)
	if time.Since(p.lastReport) >= time.Second {
		p.lastReport = time.Now()
		line := humanize.IBytes(uint64(p.done))
		if p.total > 0 {
			line += fmt.Sprintf(" of %s (%d%%)", humanize.IBytes(uint64(p.total)), min(100*p.done/p.total, 100))
		}
		fmt.Fprintln(p.to, line)
	}
	return n, err
}
