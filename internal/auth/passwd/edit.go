package passwd

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/braidmq/braidmq/internal/auth/textfile"
)

// CheckName returns an error if a password file cannot hold a user of this name.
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

// Set returns text with the user's hash replaced, or with a line appended for a new user. It drops any further lines of that user.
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

// Delete returns text without the user's lines. It fails if there are none.
func Delete(text, name string) (string, error) {
	left := rewrite(text, func(other, rest string) (string, bool) { return rest, other != name })
	if left == text {
		return "", fmt.Errorf("it has no user %.80q", name)
	}
	return left, nil
}

// HashAll returns text with each plain-text password replaced by its hash. It uses all cores, within limits.HashingBytes.
func HashAll(text string, scheme Scheme) (string, error) {
	parameters, err := newParameters(scheme)
	if err != nil {
		return "", err
	}
	lines := slices.Collect(textfile.Split(text))
	workers := min(runtime.GOMAXPROCS(0), int(maxMemory/max(parameters.memory, 1)))
	var hashing sync.WaitGroup
	for first := range workers {
		hashing.Go(func() {
			for i := first; i < len(lines); i += workers {
				lines[i] = rewrite(lines[i], func(_, rest string) (string, bool) {
					if rest == "" || isHashed(rest) {
						return rest, true
					}
					return parameters.of(rest).Encode(), true
				})
			}
		})
	}
	hashing.Wait()
	return strings.Join(lines, ""), nil
}

// rewrite calls change for each user's line, with the name and the text after the colon. change returns the new text,
// and whether to keep the line. Comments, blank lines and line ends stay as they are.
func rewrite(text string, change func(name, rest string) (string, bool)) string {
	var out strings.Builder
	out.Grow(len(text))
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
