// Package backup writes and reads backups. A backup is a tar file that holds a manifest, a store's export (its
// snapshot), and the SHA-256 of both in the format of sha256sum, so it can be checked without BraidMQ.
package backup

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// The files of a backup, in order.
const (
	manifestFile = "manifest.json"
	storeFile    = "store"
	sumsFile     = "SHA256SUMS"
)

// Format numbers the layout of a backup. It is independent of the data directory's format.
const Format = 1

const maxTextBytes = 64 * limits.KiB

// Errors of Read.
var (
	ErrNotBackup = errors.New("this is not a BraidMQ backup")
	ErrDamaged   = errors.New("the backup is damaged or cut short")
)

// Manifest says what a backup holds.
type Manifest struct {
	Format     int              `json:"format"`
	Release    string           `json:"release"`
	Node       string           `json:"node"`
	Generation ident.Generation `json:"generation"`
	Taken      time.Time        `json:"taken"`
	// Position is a lower bound of the last message in the backup.
	Position   ident.Position `json:"position"`
	StoreBytes int64          `json:"store_bytes"`
}

// Write writes a backup of store, which must be m.StoreBytes long.
func Write(w io.Writer, m Manifest, store io.Reader) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	archive, sums := tar.NewWriter(w), new(bytes.Buffer)
	add := func(name string, size int64, content io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: m.Taken, Format: tar.FormatGNU}); err != nil {
			return err
		}
		return consumeAndHash(sums, name, content, func(r io.Reader) error {
			_, err := io.CopyN(archive, r, size)
			return err
		})
	}
	if err := add(manifestFile, int64(len(text)), bytes.NewReader(text)); err != nil {
		return err
	}
	if err := add(storeFile, m.StoreBytes, store); err != nil {
		return err
	}
	if err := add(sumsFile, int64(sums.Len()), bytes.NewReader(sums.Bytes())); err != nil {
		return err
	}
	return archive.Close()
}

// consumeAndHash passes content to consume, reads whatever consume has left, and appends the hash of it all to sums.
func consumeAndHash(sums io.Writer, name string, content io.Reader, consume func(io.Reader) error) error {
	hash := sha256.New()
	if err := consume(io.TeeReader(content, hash)); err != nil {
		return err
	}
	if _, err := io.Copy(hash, content); err != nil {
		return err
	}
	_, err := fmt.Fprintf(sums, "%x  %s\n", hash.Sum(nil), name)
	return err
}

// Read passes the store in a backup to use, and checks the sums afterwards. Whatever use has built is therefore
// valid only if Read returns nil.
func Read(r io.Reader, use func(m Manifest, store io.Reader) error) (m Manifest, _ error) {
	archive, sums := tar.NewReader(r), new(bytes.Buffer)
	next := func(name string, consume func(io.Reader) error) error {
		header, err := archive.Next()
		if err == nil && header.Name != name {
			err = fmt.Errorf("it has %.40q in place of %s", header.Name, name)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		return consumeAndHash(sums, name, truncationReader{archive}, consume)
	}
	if err := next(manifestFile, func(r io.Reader) error { return json.NewDecoder(io.LimitReader(r, maxTextBytes)).Decode(&m) }); err != nil {
		return m, fmt.Errorf("%w, or its start is damaged (%s)", ErrNotBackup, strings.TrimPrefix(err.Error(), ErrDamaged.Error()+": "))
	}
	if err := next(storeFile, func(r io.Reader) error { return use(m, r) }); err != nil {
		return m, err
	}
	want := sums.String()
	return m, next(sumsFile, func(r io.Reader) error {
		got, err := io.ReadAll(io.LimitReader(r, maxTextBytes))
		if string(got) != want {
			return cmp.Or(err, fmt.Errorf("%w: its SHA-256 sums do not match", ErrDamaged))
		}
		return nil
	})
}

// truncationReader marks an unexpected end as ErrDamaged, so that the error blames the backup whichever code was reading.
type truncationReader struct{ io.Reader }

func (t truncationReader) Read(p []byte) (int, error) {
	n, err := t.Reader.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return n, err
}
