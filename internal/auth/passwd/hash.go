package passwd

import (
	"bytes"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/argon2"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Scheme is a hash algorithm, by the name that mosquitto_passwd -H uses.
type Scheme string

// The supported schemes. SHA512 hashes can be checked but not created.
const (
	SHA512   Scheme = "sha512"
	PBKDF2   Scheme = "sha512-pbkdf2"
	Argon2id Scheme = "argon2id"
)

const (
	// newIterations is for new PBKDF2 hashes. It lets one core check a few thousand passwords a second.
	newIterations = 1000
	// newMemory is for new Argon2id hashes, in KiB. Mosquitto uses the same.
	newMemory = 47104
	// Above these limits, one check would take many seconds or too much of the node's memory.
	maxIterations = 10_000_000
	maxPasses     = 64
	maxMemory     = limits.HashingBytes / limits.KiB
	// maxThreads bounds the goroutines of one check, which would otherwise delay all of the node's other work.
	maxThreads = 16

	argonCosts = "m=%d,t=%d,p=%d"
)

// Hash is one user's salted password hash, with the parameters of its scheme.
type Hash struct {
	scheme Scheme
	// rounds is PBKDF2's iterations or Argon2's passes. memory is Argon2's, in KiB.
	rounds, memory uint32
	threads        uint8
	salt, sum      []byte
}

// NewHash hashes password under a new salt.
func NewHash(scheme Scheme, password string) (Hash, error) {
	h, err := newParameters(scheme)
	if err != nil {
		return h, err
	}
	return h.of(password), nil
}

// newParameters returns a Hash whose salt and sum only give the lengths that new ones have.
func newParameters(scheme Scheme) (Hash, error) {
	switch scheme {
	case PBKDF2: // Mosquitto 2.0 accepts only a salt of 12 bytes.
		return Hash{scheme: scheme, rounds: newIterations, salt: make([]byte, 12), sum: make([]byte, sha512.Size)}, nil
	case Argon2id:
		return Hash{scheme: scheme, rounds: 1, memory: newMemory, threads: 1, salt: make([]byte, 16), sum: make([]byte, 32)}, nil
	default:
		return Hash{}, fmt.Errorf("the hash must be %s or %s, not %q", PBKDF2, Argon2id, scheme)
	}
}

// of hashes password with h's parameters, under a new salt.
func (h Hash) of(password string) Hash {
	h.salt = make([]byte, len(h.salt))
	_, _ = rand.Read(h.salt) // Read never fails.
	h.sum = h.compute(password)
	return h
}

func (h Hash) compute(password string) []byte {
	switch h.scheme {
	case PBKDF2:
		sum, _ := pbkdf2.Key(sha512.New, password, h.salt, int(h.rounds), len(h.sum)) // After an error sum is nil, which matches no hash.
		return sum
	case Argon2id:
		return argon2.IDKey([]byte(password), h.salt, h.rounds, h.memory, h.threads, uint32(len(h.sum)))
	default:
		return new(sha512.Sum512(slices.Concat([]byte(password), h.salt)))[:]
	}
}

func (h Hash) matches(password string) bool {
	return subtle.ConstantTimeCompare(h.compute(password), h.sum) == 1
}

// Encode returns the hash as it is written after the colon in a password file.
func (h Hash) Encode() string {
	padded, bare := base64.StdEncoding.EncodeToString, base64.RawStdEncoding.EncodeToString
	switch h.scheme {
	case PBKDF2:
		return fmt.Sprintf("$7$%d$%s$%s", h.rounds, padded(h.salt), padded(h.sum))
	case Argon2id:
		return fmt.Sprintf("$argon2id$v=19$"+argonCosts+"$%s$%s", h.memory, h.rounds, h.threads, bare(h.salt), bare(h.sum))
	default:
		return fmt.Sprintf("$6$%s$%s", padded(h.salt), padded(h.sum))
	}
}

var errNoHash = errors.New("the password is not hashed as $6$, $7$ or $argon2id$ (braidmq passwd -U hashes plain ones)")

func parseHash(text string) (h Hash, err error) {
	fields := strings.Split(text, "$")
	switch n := len(fields); {
	case !isHashed(text):
		return h, errNoHash
	case fields[1] == "6" && n == 4:
		h.scheme = SHA512
	case fields[1] == "7" && n == 5:
		rounds, err := strconv.ParseUint(fields[2], 10, 32)
		if err != nil || rounds == 0 || rounds > maxIterations {
			return h, fmt.Errorf("the hash must have 1 to %d iterations", maxIterations)
		}
		h.scheme, h.rounds = PBKDF2, uint32(rounds)
	case fields[1] == "argon2id" && n == 6 && fields[2] == "v=19":
		h.scheme = Argon2id
		_, _ = fmt.Sscanf(fields[3], argonCosts, &h.memory, &h.rounds, &h.threads) // The comparison below catches a failed scan.
		if fields[3] != fmt.Sprintf(argonCosts, h.memory, h.rounds, h.threads) ||
			h.memory == 0 || h.memory > maxMemory || h.rounds == 0 || h.rounds > maxPasses || h.threads == 0 || h.threads > maxThreads {
			return h, fmt.Errorf("the hash must have m from 1 to %d, t from 1 to %d and p from 1 to %d", maxMemory, maxPasses, maxThreads)
		}
	default:
		return h, errors.New("want $6$salt$hash, $7$iterations$salt$hash or $argon2id$v=19$costs$salt$hash")
	}
	h.salt, h.sum = decodeBase64(fields[len(fields)-2]), decodeBase64(fields[len(fields)-1])
	if len(h.salt) == 0 || len(h.sum) < 16 || h.scheme != Argon2id && len(h.sum) != sha512.Size {
		return h, errors.New("the salt or the hash is cut short, or is not base64")
	}
	return h, nil
}

func isHashed(text string) bool {
	return strings.HasPrefix(text, "$6$") || strings.HasPrefix(text, "$7$") || strings.HasPrefix(text, "$argon2id$")
}

// decodeBase64 accepts text with or without padding, and returns nil if it is not base64.
func decodeBase64(text string) []byte {
	if b, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "=")); err == nil {
		return b
	}
	return nil
}

func (h Hash) sameAs(o Hash) bool {
	return h.scheme == o.scheme && h.rounds == o.rounds && h.memory == o.memory && h.threads == o.threads &&
		bytes.Equal(h.salt, o.salt) && bytes.Equal(h.sum, o.sum)
}
