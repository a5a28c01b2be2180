// Package passwd reads, checks and edits Mosquitto's password files.
package passwd

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/sync/semaphore"

	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/textfile"
)

// ErrWrong does not tell an unknown user from a wrong password.
var ErrWrong = errors.New("the user name or the password is wrong")

// File is safe for concurrent use. A nil File has no users.
type File struct {
	users map[string]*user
	// decoy is checked for a user who is not there, who then takes as long to refuse.
	decoy Hash
}

type user struct {
	hash Hash
	line int
	// passed spares a client that comes back the slow hash, and the wait behind guessers.
	passed atomic.Pointer[[sha256.Size]byte]
}

// Parse names the first bad line.
func Parse(text string) (*File, error) {
	f := &File{users: map[string]*user{}}
	for number, line := range textfile.Lines(text) {
		name, rest, err := splitLine(line)
		u := &user{line: number}
		if !utf8.ValidString(name) {
			err = textfile.ErrNotUTF8
		} else if err == nil {
			u.hash, err = parseHash(rest)
		}
		if first := f.users[name]; err == nil && first != nil {
			err = fmt.Errorf("user %.80q is on line %d too", name, first.line)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		f.users[name], f.decoy = u, u.hash
	}
	return f, nil
}

func splitLine(line string) (name, rest string, _ error) {
	name, rest, ok := strings.Cut(line, ":")
	if name, rest = strings.TrimSpace(name), strings.TrimSpace(rest); !ok || name == "" || rest == "" {
		return "", "", errors.New("want user:hash")
	}
	return name, rest, nil
}

// Has reports whether the file has the user.
func (f *File) Has(name string) bool { return f != nil && f.users[name] != nil }

// Rehashed reports whether f gives a user of old another hash, which may be of the same password.
func (f *File) Rehashed(old *File, name string) bool {
	return f.Has(name) && old.Has(name) && !f.users[name].hash.sameAs(old.users[name].hash)
}

func (h Hash) sameAs(other Hash) bool { return h.Encode() == other.Encode() }

// Inherit takes over what old has learnt of the users whose hashes are the same.
func (f *File) Inherit(old *File) {
	for name, u := range f.users {
		if old.Has(name) && old.users[name].passed.Load() != nil && u.hash.sameAs(old.users[name].hash) {
			u.passed.Store(old.users[name].passed.Load())
		}
	}
}

// Hasher bounds the memory of the checks under way, and leaves half the cores to other work.
type Hasher struct {
	memory *semaphore.Weighted
	share  int64
}

// NewHasher serves all of a node's files.
func NewHasher() *Hasher {
	return &Hasher{semaphore.NewWeighted(limits.HashingBytes), int64(limits.HashingBytes / max(runtime.GOMAXPROCS(0)/2, 1))}
}

// Check returns nil, ErrWrong, or the cause of ctx if that ends before the check has its turn.
func (h *Hasher) Check(ctx context.Context, f *File, name, password string) error {
	if f == nil || len(f.users) == 0 {
		return ErrWrong
	}
	u, known := f.users[name]
	if !known {
		u = &user{hash: f.decoy}
	}
	quick := sha256.Sum256(slices.Concat(u.hash.salt, []byte(password)))
	hasPassed := func() bool {
		passed := u.passed.Load()
		return passed != nil && subtle.ConstantTimeCompare(passed[:], quick[:]) == 1
	}
	if hasPassed() {
		return nil
	}
	weight := max(h.share, int64(u.hash.memory)*limits.KiB)
	if h.memory.Acquire(ctx, weight) != nil {
		return context.Cause(ctx)
	}
	defer h.memory.Release(weight)
	// A fleet with one user name comes all at once.
	if !hasPassed() && !u.hash.matches(password) || !known {
		return ErrWrong
	}
	u.passed.Store(&quick)
	return nil
}
