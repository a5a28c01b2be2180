// Package passwd checks passwords against Mosquitto's password files, and edits those. Start at Parse and Hasher.Check.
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

// ErrWrong is returned for an unknown user and for a wrong password alike, so that it does not reveal which users exist.
var ErrWrong = errors.New("the user name or the password is wrong")

// File is a parsed password file. It is safe for concurrent use. A nil File has no users.
type File struct {
	users map[string]*user
	// decoy is the hash that is computed for an unknown user, so that the refusal takes as long as for a known one.
	decoy Hash
	// Unusable has an error, with the line's number, for each line with which nobody can log in.
	Unusable []error
}

type user struct {
	// hash is zero if the user's line has no usable hash.
	hash Hash
	line int
	// accepted is the quickHash of the last password that was accepted. It lets a client that reconnects skip the slow
	// hash, and the queue in which it would wait behind wrong passwords.
	accepted atomic.Pointer[[sha256.Size]byte]
}

// Parse parses the text of a password file. As in Mosquitto, a line without a usable hash only keeps its user from
// logging in. Parse fails if a user has two different lines. It also fails if there are malformed lines and no usable
// one, which is more likely the wrong file than a wish to lock everyone out.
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

// parseLine parses "user:hash". With an error it still returns the name, and the zero Hash.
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
	rest, _, _ = strings.Cut(rest, ":") // Mosquitto ignores further fields.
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

// Has reports whether the file lists the user, even without a usable hash.
func (f *File) Has(name string) bool { return f != nil && f.users[name] != nil }

// HashChanged reports whether a user is in both files with different hashes. The password may still be the same.
func (f *File) HashChanged(old *File, name string) bool {
	return f.Has(name) && old.Has(name) && !f.users[name].hash.sameAs(old.users[name].hash)
}

// InheritCache copies old's cache of accepted passwords, for the users whose hashes have not changed.
func (f *File) InheritCache(old *File) {
	if old == nil {
		return
	}
	for name, before := range old.users {
		if accepted := before.accepted.Load(); accepted != nil && f.Has(name) && before.hash.sameAs(f.users[name].hash) {
			f.users[name].accepted.Store(accepted)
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

// WasAccepted reports whether Check has accepted this user's password before, and so would return without hashing.
func (f *File) WasAccepted(name, password string) bool {
	return f.Has(name) && f.users[name].wasAccepted(password)
}

// Hasher checks passwords. It bounds the memory of concurrent checks, and uses at most half the cores.
type Hasher struct {
	memory *semaphore.Weighted
	// minWeight is the least that a check takes from memory, which bounds the number of concurrent checks.
	minWeight int64
}

// NewHasher returns a Hasher. A node needs only one, and keeps it across reloads.
func NewHasher() *Hasher {
	return &Hasher{semaphore.NewWeighted(limits.HashingBytes), int64(limits.HashingBytes / max(runtime.GOMAXPROCS(0)/2, 1))}
}

// Check returns nil if the password is the user's, ErrWrong if it is not, or the cause of ctx if that ends first.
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
	// Another device with the same user name may have been accepted during the wait.
	if !u.wasAccepted(password) && !u.hash.matches(password) || !known {
		return ErrWrong
	}
	u.accepted.Store(new(u.quickHash(password)))
	return nil
}
