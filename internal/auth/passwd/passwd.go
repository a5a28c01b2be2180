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

	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// ErrWrong does not tell an unknown user from a wrong password.
var ErrWrong = errors.New("the user name or the password is wrong")

// File is safe for concurrent use. A nil File has no users.
type File struct {
	users map[string]*user
	// decoy is checked for a user who is not there, who then takes as long to refuse.
	decoy Hash
	// Unusable says, for each line by which nobody can log in, its number and why.
	Unusable []error
}

type user struct {
	// hash is zero if the user's line has none that can be used.
	hash Hash
	line int
	// accepted spares a client that comes back the slow hash, and the wait behind guessers.
	accepted atomic.Pointer[[sha256.Size]byte]
}

// Parse passes over a line without a usable hash, as Mosquitto does: its user cannot log in.
// It refuses a user with two different lines. It also refuses a text that has faults and no
// usable line, which is more likely the wrong file than a wish to lock everyone out.
func Parse(text string) (*File, error) {
	f := &File{users: map[string]*user{}}
	var firstFault error
	for number, line := range textfile.Lines(text) {
		name, hash, err := parseLine(line)
		if err == nil {
			f.decoy = hash
		} else {
			err = fmt.Errorf("line %d: %w", number, err)
			f.Unusable = append(f.Unusable, err)
		}
		if firstFault == nil && !errors.Is(err, errEmptyHash) {
			firstFault = err
		}
		switch first := f.users[name]; {
		case name == "":
		case first == nil:
			f.users[name] = &user{hash: hash, line: number}
		case !first.hash.sameAs(hash):
			return nil, fmt.Errorf("line %d: user %.80q is on line %d too", number, name, first.line)
		}
	}
	if firstFault != nil && f.decoy.scheme == "" {
		return nil, firstFault
	}
	return f, nil
}

var errEmptyHash = errors.New("the user has no hash")

// parseLine returns the name beside an error too, and then the zero Hash.
func parseLine(line string) (name string, _ Hash, _ error) {
	name, rest := splitLine(line)
	switch {
	case name == "" || !strings.Contains(line, ":"):
		return name, Hash{}, errors.New("want user:hash")
	case !utf8.ValidString(name):
		return name, Hash{}, textfile.ErrNotUTF8
	case rest == "":
		return name, Hash{}, errEmptyHash
	}
	rest, _, _ = strings.Cut(rest, ":") // Mosquitto ignores further fields
	hash, err := parseHash(strings.TrimSpace(rest))
	if err != nil {
		return name, Hash{}, err
	}
	return name, hash, nil
}

func splitLine(line string) (name, rest string) {
	name, rest, _ = strings.Cut(line, ":")
	return strings.TrimSpace(name), strings.TrimSpace(rest)
}

// Has reports whether the file has the user, with a hash or without.
func (f *File) Has(name string) bool { return f != nil && f.users[name] != nil }

// Rehashed reports whether f gives a user of old another hash, which may be of the same password.
func (f *File) Rehashed(old *File, name string) bool {
	return f.Has(name) && old.Has(name) && !f.users[name].hash.sameAs(old.users[name].hash)
}

// Inherit takes over what old has learnt of the users whose hashes are the same.
func (f *File) Inherit(old *File) {
	for name, u := range f.users {
		if old.Has(name) && old.users[name].accepted.Load() != nil && u.hash.sameAs(old.users[name].hash) {
			u.accepted.Store(old.users[name].accepted.Load())
		}
	}
}

func (u *user) quickHash(password string) [sha256.Size]byte {
	return sha256.Sum256(slices.Concat(u.hash.salt, []byte(password)))
}

func (u *user) wasAccepted(password string) bool {
	quick, accepted := u.quickHash(password), u.accepted.Load()
	return accepted != nil && subtle.ConstantTimeCompare(accepted[:], quick[:]) == 1
}

// HasPassed reports whether Check has accepted this password of this user before, and so would at once.
func (f *File) HasPassed(name, password string) bool {
	return f.Has(name) && f.users[name].wasAccepted(password)
}

// Hasher bounds the memory of the checks under way, and leaves half the cores to other work.
type Hasher struct {
	memory    *semaphore.Weighted
	minWeight int64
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
	u := f.users[name]
	known := u != nil && u.hash.scheme != ""
	if !known {
		u = &user{hash: f.decoy}
	}
	if u.wasAccepted(password) {
		return nil
	}
	weight := max(h.minWeight, int64(u.hash.memory)*limits.KiB)
	if h.memory.Acquire(ctx, weight) != nil {
		return context.Cause(ctx)
	}
	defer h.memory.Release(weight)
	// A fleet with one user name comes all at once.
	if !u.wasAccepted(password) && !u.hash.matches(password) || !known {
		return ErrWrong
	}
	u.accepted.Store(new(u.quickHash(password)))
	return nil
}
