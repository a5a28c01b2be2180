// Package secret generates and parses the files that hold a cluster key, an admin token or a JWT secret. A file has one
// secret on each line, so that an old and a new one can both be valid during a rotation.
package secret

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/braidmq/braidmq/internal/auth/textfile"
)

const minLength = 16

const howToMake = "braidmq keygen FILE makes one"

// New returns a secret of 256 random bits, in hex, which needs no escaping in a shell, a URL or a header.
func New() string {
	var bits [32]byte
	_, _ = rand.Read(bits[:]) // Read never fails.
	return hex.EncodeToString(bits[:])
}

// Parse returns a file's secrets, and fails if it has none. A line that starts with # is a comment.
func Parse(text string) (secrets []string, _ error) {
	for number, line := range textfile.Lines(text) {
		switch {
		case strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }):
			return nil, fmt.Errorf("line %d: a secret must be printable ASCII (%s)", number, howToMake)
		case len(line) < minLength:
			return nil, fmt.Errorf("line %d: a secret needs at least %d characters (%s)", number, minLength, howToMake)
		// Neither is secret: a PEM header is the same in everyone's file, and a JWK set is public.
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

// CreateFile writes a new file that only its owner can read. It fails if the file exists, and leaves no partial file.
func CreateFile(path string, content []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
