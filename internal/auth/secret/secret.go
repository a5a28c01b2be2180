// Package secret makes and reads the files that hold a cluster key, an admin token or a
// JWT secret. A file has one secret a line, so that old and new can overlap.
package secret

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/braidmq/braidmq/internal/auth/textfile"
)

// minLength is that of a cluster key or an admin token.
const minLength = 16

const howToMake = "braidmq keygen FILE makes one"

// New has 256 random bits, in characters that no shell, URL or header minds.
func New() string {
	var bits [32]byte
	_, _ = rand.Read(bits[:]) // never fails
	return hex.EncodeToString(bits[:])
}

// Parse returns at least one secret. A line that starts with # is a comment.
func Parse(text string) (secrets []string, _ error) {
	for number, line := range textfile.Lines(text) {
		switch {
		case strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }):
			return nil, fmt.Errorf("line %d: a secret must be printable ASCII (%s)", number, howToMake)
		case len(line) < minLength:
			return nil, fmt.Errorf("line %d: a secret needs at least %d characters (%s)", number, minLength, howToMake)
		// A PEM header is the same in everyone's file, and a JWK set is public.
		case strings.HasPrefix(line, "-----") || line[0] == '{' && json.Valid([]byte(line)):
			return nil, fmt.Errorf("line %d: want a secret on one line, not PEM or JSON (%s)", number, howToMake)
		}
		secrets = append(secrets, line)
	}
	if len(secrets) == 0 {
		return nil, errors.New("it holds no secret (" + howToMake + ")")
	}
	return secrets, nil
}
