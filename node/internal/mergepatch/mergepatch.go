// Package mergepatch applies JSON merge patches (RFC 7386). Start at Apply.
//
// It works on the JSON text, in linear time however deep the nesting is. Numbers and strings keep their
// spelling, and members keep their order. Only white space is dropped.
package mergepatch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

// Errors of Apply.
var (
	ErrPatch = errors.New("the body is not a JSON merge patch")
	ErrValue = errors.New("the retained value is not JSON that can be patched")
)

// Cost estimates the bytes of memory that Apply needs. A byte of the patch costs more, because only the patch is
// parsed into a tree.
func Cost(value, patch []byte) int { return 3*len(value) + 24*len(patch) }

// Apply returns value with patch merged in. An empty value means that there is none.
func Apply(value, patch []byte) ([]byte, error) {
	changes, err := compact(patch)
	var root *patchValue
	if err == nil {
		root, err = parse(&changes)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrPatch, err)
	}
	var (
		target scanner
		merged []byte
	)
	if len(value) > 0 {
		target, err = compact(value)
	}
	if err == nil {
		merged, err = root.merge(make([]byte, 0, len(target)+len(patch)), &target)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrValue, err)
	}
	return merged, nil
}

// patchValue is one JSON value in the tree of a patch.
type patchValue struct {
	// key is the member's name as it is spelled, with its quotes and colon.
	key []byte
	// literal is the text of any value but an object, for which it is nil.
	literal []byte
	members []*patchValue
	byName  map[string]*patchValue
	// inTarget is set once merge has found a member of this name in the target.
	inTarget bool
}

func (c *patchValue) removes() bool { return string(c.literal) == "null" }

// duplicateNameError refuses two members with one name, because parsers differ on which of them counts.
func duplicateNameError(name string) error {
	return fmt.Errorf("an object has the name %.40q twice", name)
}

func parse(t *scanner) (*patchValue, error) {
	if !t.skip('{') {
		return &patchValue{literal: t.value()}, nil
	}
	object := &patchValue{byName: map[string]*patchValue{}}
	for ; !t.skip('}'); t.skip(',') {
		key, name := t.key()
		member, err := parse(t)
		if err != nil {
			return nil, err
		}
		if object.byName[name] != nil {
			return nil, duplicateNameError(name)
		}
		member.key, object.byName[name], object.members = key, member, append(object.members, member)
	}
	return object, nil
}

// merge consumes one value from target, unless that is empty, and appends the result of patching it with c.
func (c *patchValue) merge(out []byte, target *scanner) (_ []byte, err error) {
	if c.literal != nil {
		target.value()
		return append(out, c.literal...), nil
	}
	out = append(out, '{')
	if !target.skip('{') {
		target.value()
	} else if out, err = c.mergeMembers(out, target); err != nil {
		return nil, err
	}
	for _, member := range c.members {
		if !member.inTarget && !member.removes() {
			if out, err = member.merge(appendKey(out, member.key), new(scanner)); err != nil {
				return nil, err
			}
		}
	}
	return append(out, '}'), nil
}

// mergeMembers consumes the members of an object from target, and appends those that remain, patched.
func (c *patchValue) mergeMembers(out []byte, target *scanner) (_ []byte, err error) {
	for ; !target.skip('}'); target.skip(',') {
		key, name := target.key()
		member := c.byName[name]
		if member == nil {
			out = append(appendKey(out, key), target.value()...)
			continue
		}
		if member.inTarget {
			return nil, duplicateNameError(name)
		}
		member.inTarget = true
		if member.removes() {
			target.value()
		} else if out, err = member.merge(appendKey(out, key), target); err != nil {
			return nil, err
		}
	}
	return out, nil
}

func appendKey(out, key []byte) []byte {
	if out[len(out)-1] != '{' {
		out = append(out, ',')
	}
	return append(out, key...)
}

// scanner is the unread rest of some valid JSON that has no white space.
type scanner []byte

// compact validates b and drops its white space. json.Compact also limits the nesting, which bounds the
// recursion of parse and merge.
func compact(b []byte) (scanner, error) {
	if !utf8.Valid(b) {
		return nil, errors.New("it is not UTF-8")
	}
	var out bytes.Buffer
	err := json.Compact(&out, b)
	return out.Bytes(), err
}

func (t *scanner) skip(c byte) bool {
	if len(*t) == 0 || (*t)[0] != c {
		return false
	}
	*t = (*t)[1:]
	return true
}

func (t *scanner) cut(n int) (front []byte) {
	front, *t = (*t)[:n], (*t)[n:]
	return front
}

// closingQuote returns the index of the quote that ends the string which starts at i.
func (t *scanner) closingQuote(i int) int {
	for i++; (*t)[i] != '"'; i++ {
		if (*t)[i] == '\\' {
			i++
		}
	}
	return i
}

// key consumes a member's name and colon. It returns them as they are spelled, and the name without escapes.
func (t *scanner) key() (spelled []byte, name string) {
	spelled = t.cut(t.closingQuote(0) + len(`":`))
	quoted := spelled[:len(spelled)-1]
	if bytes.IndexByte(quoted, '\\') < 0 {
		return spelled, string(quoted[1 : len(quoted)-1])
	}
	var unescaped string
	_ = json.Unmarshal(quoted, &unescaped) // compact has validated it.
	return spelled, unescaped
}

// value consumes one value and returns its text.
func (t *scanner) value() []byte {
	for i, depth := 0, 0; i < len(*t); i++ {
		switch c := (*t)[i]; {
		case c == '"':
			i = t.closingQuote(i)
		case c == '{' || c == '[':
			depth++
		case depth == 0 && (c == ',' || c == '}'):
			return t.cut(i)
		case c == '}' || c == ']':
			depth--
		}
	}
	return t.cut(len(*t))
}
