package passwd

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/braidmq/braidmq/internal/auth/textfile"
)

// CheckName says why a file cannot hold a user of this name, if it cannot.
func CheckName(name string) error {
	switch {
	case name == "" || name != textfile.Trim(name):
		return errors.New("a user name cannot be empty, or start or end with a space")
	case strings.Contains(name, ":") || name[0] == '#':
		return errors.New("a user name cannot hold a colon, or start with #")
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("a user name must be UTF-8 without control characters")
	}
	return nil
}

// Set gives a user this hash, on the user's first line or else on a new last one.
func Set(text, name string, hash Hash) string {
	pending := hash.Encode()
	text = rewrite(text, func(other, rest string) (string, bool) {
		if other == name {
			rest, pending = pending, ""
			return rest, rest != ""
		}
		return rest, true
	})
	if pending == "" {
		return text
	}
	end := "\n"
	for first := range textfile.Split(text) {
		end = cmp.Or(lineEnd(first), end)
		break
	}
	if text != "" && lineEnd(text) == "" {
		text += end
	}
	return text + name + ":" + pending + end
}

// Delete fails if the user is not there.
func Delete(text, name string) (string, error) {
	left := rewrite(text, func(other, rest string) (string, bool) { return rest, other != name })
	if left == text {
		return "", fmt.Errorf("it has no user %.80q", name)
	}
	return left, nil
}

// HashAll hashes the passwords that are in plain text.
func HashAll(text string, scheme Scheme) (_ string, err error) {
	text = rewrite(text, func(_, rest string) (string, bool) {
		if rest == "" || isHashed(rest) {
			return rest, true
		}
		var hash Hash
		hash, err = NewHash(scheme, rest)
		return hash.Encode(), true
	})
	return text, err
}

// rewrite passes each user's line to change, which returns what follows the colon, and whether
// to keep the line. All else stays as it is.
func rewrite(text string, change func(name, rest string) (string, bool)) string {
	var out strings.Builder
	for line := range textfile.Split(text) {
		name, rest := splitLine(textfile.Trim(line))
		changed, keep := rest, true
		if name != "" && name[0] != '#' {
			changed, keep = change(name, rest)
		}
		if changed != rest {
			line = name + ":" + changed + lineEnd(line)
		}
		if keep {
			out.WriteString(line)
		}
	}
	return out.String()
}

func lineEnd(line string) string { return line[len(strings.TrimRight(line, "\r\n")):] }
