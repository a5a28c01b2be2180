// Package textfile reads the text files that operators write. It tolerates what editors add, such as byte-order marks
// and any kind of line end. The files may hold secrets, so no error quotes their text. Start at Load.
package textfile

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

const byteOrderMark = "\uFEFF"

// ErrNotUTF8 is for a user name that is not valid UTF-8, which no MQTT client could ever send.
var ErrNotUTF8 = errors.New("the name is in another encoding: save the file as UTF-8")

// Load reads and parses the file that a flag names, and names both in its error. For an empty path it returns the zero T.
func Load[T any](flag, path string, parse func(text string) (T, error)) (parsed T, _ error) {
	if path == "" {
		return parsed, nil
	}
	var text string
	content, err := Read(path, limits.RulesFileBytes)
	if err == nil {
		text, err = Text(content)
	}
	if err == nil {
		parsed, err = parse(text)
	}
	if err != nil {
		return parsed, fmt.Errorf("--%s %s: %w", flag, path, err)
	}
	return parsed, nil
}

// Read returns a file's bytes, up to maxBytes, which must be a whole number of MiB. Its error does not name the file.
func Read(path string, maxBytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, int64(maxBytes)+1))
	switch {
	case err != nil:
		return nil, errors.Unwrap(err)
	case len(content) > maxBytes:
		return nil, fmt.Errorf("it is over the limit of %dMiB", maxBytes/limits.MiB)
	}
	return content, nil
}

// Text returns content without its byte-order mark. It refuses UTF-16.
func Text(content []byte) (string, error) {
	if IsUTF16(content) {
		return "", errors.New("it is UTF-16: save it as UTF-8")
	}
	return strings.TrimPrefix(string(content), byteOrderMark), nil
}

// IsUTF16 reports whether content starts with a UTF-16 byte-order mark, as files do that Windows PowerShell's > writes.
func IsUTF16(content []byte) bool {
	return bytes.HasPrefix(content, []byte{0xFF, 0xFE}) || bytes.HasPrefix(content, []byte{0xFE, 0xFF})
}

// Lines yields each line that is neither blank nor a # comment, trimmed, with its number.
func Lines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range Split(text) {
			number++
			if line = Trim(line); line != "" && line[0] != '#' && !yield(number, line) {
				return
			}
		}
	}
}

// Split yields every line with its end, which is LF, CR LF or CR.
func Split(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for text != "" {
			end := strings.IndexAny(text, "\r\n") + 1
			if end == 0 {
				end = len(text)
			} else if strings.HasPrefix(text[end-1:], "\r\n") {
				end++
			}
			if !yield(text[:end]) {
				return
			}
			text = text[end:]
		}
	}
}

// Trim removes the white space around a line, and the byte-order mark that is left where one file was appended to
// another.
func Trim(line string) string { return strings.TrimSpace(strings.TrimPrefix(line, byteOrderMark)) }

// PEM returns all of a file's blocks. It fails if one is damaged, which package pem would silently skip.
func PEM(text string) (blocks []*pem.Block, _ error) {
	normal := normalize(text)
	for block, rest := pem.Decode(normal); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	if len(blocks) != max(bytes.Count(normal, []byte("-----BEGIN")), bytes.Count(normal, []byte("-----END"))) {
		return nil, errors.New("a PEM block is damaged or cut short")
	}
	return blocks, nil
}

// normalize returns text with LF line ends, and without blank lines, comments or the spaces around lines.
func normalize(text string) []byte {
	var normal []byte
	for _, line := range Lines(text) {
		normal = append(append(normal, line...), '\n')
	}
	return normal
}

// KeyPair loads the files of --tls-cert and --tls-key. It returns one certificate, or nil if both paths are empty.
func KeyPair(certPath, keyPath string) ([]tls.Certificate, error) {
	switch {
	case certPath == "" && keyPath == "":
		return nil, nil
	case keyPath == "":
		return nil, errors.New("--tls-cert needs --tls-key, the file with the certificate's private key")
	case certPath == "":
		return nil, errors.New("--tls-key needs --tls-cert, the file with the key's certificate")
	}
	checkPEM := func(text string) ([]byte, error) {
		_, err := PEM(text)
		return normalize(text), err
	}
	cert, certErr := Load("tls-cert", certPath, checkPEM)
	key, keyErr := Load("tls-key", keyPath, checkPEM)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert %s and --tls-key %s must be a certificate and its unencrypted key, in PEM: %w", certPath, keyPath, err)
	}
	return []tls.Certificate{pair}, nil
}
