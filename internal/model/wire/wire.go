// Package wire has the primitives of BraidMQ's binary formats. Each Append function has a counterpart with a Reader.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

// ErrTruncated means that the input ended inside a field.
var ErrTruncated = errors.New("data ends inside a field")

// Castagnoli is the table of every checksum that BraidMQ stores.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Unsigned is any number that is stored as a varint.
type Unsigned interface {
	~uint8 | ~uint16 | ~uint32 | ~uint64
}

// AppendUint appends v as a varint.
func AppendUint[T Unsigned](b []byte, v T) []byte { return binary.AppendUvarint(b, uint64(v)) }

// AppendWord appends v as eight bytes that sort as the numbers do.
func AppendWord[T ~uint64](b []byte, v T) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(v))
}

// AppendBytes appends the length of v, then v.
func AppendBytes[T ~string | ~[]byte](b []byte, v T) []byte {
	return append(AppendUint(b, uint64(len(v))), v...)
}

// AppendFlags packs flags into one varint, the first in the lowest bit. A later
// format can add flags at the end; Reader.Flags refuses those it does not know.
func AppendFlags(b []byte, flags ...bool) []byte {
	var bits uint64
	for i, set := range flags {
		if set {
			bits |= 1 << i
		}
	}
	return AppendUint(b, bits)
}

// AppendList appends the number of items, then each item.
func AppendList[T any](b []byte, items []T, appendItem func(T, []byte) []byte) []byte {
	b = AppendUint(b, uint64(len(items)))
	for _, item := range items {
		b = appendItem(item, b)
	}
	return b
}

// AppendUints appends a list of varints.
func AppendUints[T Unsigned](b []byte, values []T) []byte {
	return AppendList(b, values, func(v T, b []byte) []byte { return AppendUint(b, v) })
}

// Reader takes fields off the front of a buffer. After the first error every
// read gives a zero value, so a decoder checks once, with Finish.
type Reader struct {
	rest []byte
	err  error
}

// NewReader reads from b. Slices that it returns alias b.
func NewReader(b []byte) *Reader { return &Reader{rest: b} }

// Fail records err, unless there is an earlier error.
func (r *Reader) Fail(err error) {
	if r.err == nil {
		r.err, r.rest = err, nil
	}
}

// More reports whether unread bytes remain.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Finish returns the first error, or an error if bytes are left over.
func (r *Reader) Finish() error {
	if r.More() {
		r.Fail(fmt.Errorf("%d unexpected bytes at the end", len(r.rest)))
	}
	return r.err
}

// Uint reads a varint that must fit T.
func Uint[T Unsigned](r *Reader) T {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.Fail(ErrTruncated)
		return 0
	}
	if uint64(T(v)) != v {
		r.Fail(fmt.Errorf("number %d is out of range", v))
		return 0
	}
	r.rest = r.rest[n:]
	return T(v)
}

// UpTo reads a varint that must not be above limit.
func UpTo[T Unsigned](r *Reader, limit T) T {
	v := Uint[T](r)
	if v > limit {
		r.Fail(fmt.Errorf("number %d is out of range", v))
		return 0
	}
	return v
}

// Word reads what AppendWord wrote.
func Word[T ~uint64](r *Reader) T {
	b := r.take(8)
	if b == nil {
		return 0
	}
	return T(binary.BigEndian.Uint64(b))
}

// List reads what AppendList wrote. It trusts the count only as far as there
// is input, so a damaged count cannot cause a large allocation.
func List[T any](r *Reader, readItem func(*Reader) T) []T {
	const maxAhead = 1024
	n := Uint[uint64](r)
	items := slices.Grow([]T(nil), int(min(n, uint64(len(r.rest)), maxAhead)))
	for ; n > 0 && r.err == nil; n-- {
		items = append(items, readItem(r))
	}
	return items
}

// Bytes reads what AppendBytes wrote.
func (r *Reader) Bytes() []byte { return r.take(Uint[uint64](r)) }

// Text reads what AppendBytes wrote, as a copy.
func (r *Reader) Text() string { return string(r.Bytes()) }

// TextLike is like Text, but returns likely without allocating if the text equals it.
func (r *Reader) TextLike(likely string) string {
	if b := r.Bytes(); string(b) != likely {
		return string(b)
	}
	return likely
}

// Rest takes all unread bytes.
func (r *Reader) Rest() []byte { return r.take(uint64(len(r.rest))) }

// Flags reads what AppendFlags wrote.
func (r *Reader) Flags(flags ...*bool) {
	bits := Uint[uint64](r)
	if bits>>len(flags) != 0 {
		r.Fail(fmt.Errorf("unknown flags %#x", bits))
	}
	for i, flag := range flags {
		*flag = bits&(1<<i) != 0
	}
}

func (r *Reader) take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.Fail(ErrTruncated)
		return nil
	}
	if n == 0 {
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}
