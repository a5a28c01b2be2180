package wire_test

import (
	"bytes"
	"errors"
	"math"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/model/wire"
)

type fields struct {
	Number    uint16
	Word      uint64
	Text      string
	No, Yes   bool
	Bytes     []byte
	Positions []uint64
}

func (f fields) encode() []byte {
	b := wire.AppendBytes(wire.AppendWord(wire.AppendUint(nil, f.Number), f.Word), f.Text)
	b = wire.AppendBytes(wire.AppendFlags(b, f.No, f.Yes), f.Bytes)
	return wire.AppendList(b, f.Positions, func(p uint64, b []byte) []byte { return wire.AppendUint(b, p) })
}

func decode(b []byte) (fields, error) {
	r := wire.NewReader(b)
	f := fields{Number: wire.Uint[uint16](r), Word: wire.Word[uint64](r), Text: r.Text()}
	r.Flags(&f.No, &f.Yes)
	f.Bytes = r.Bytes()
	f.Positions = wire.List(r, wire.Uint[uint64])
	return f, r.Finish()
}

var sample = fields{Number: math.MaxUint16, Word: 1 << 63, Text: "é", Yes: true, Bytes: []byte{0}, Positions: []uint64{0, 128, math.MaxUint64}}

func TestRoundTrip(t *testing.T) {
	for _, want := range []fields{{}, sample} {
		got, err := decode(want.encode())
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("error %v (-want +got):\n%s", err, diff)
		}
	}
}

func TestInputMustEndWhereTheFieldsDo(t *testing.T) {
	b := sample.encode()
	for n := range b {
		if _, err := decode(b[:n]); !errors.Is(err, wire.ErrTruncated) {
			t.Errorf("%d of %d bytes: error %v", n, len(b), err)
		}
	}
	if _, err := decode(append(b, 0)); err == nil {
		t.Error("a byte after the last field was ignored")
	}
}

func TestRefusals(t *testing.T) {
	huge := wire.AppendUint(nil, uint64(math.MaxUint64))
	for name, c := range map[string]struct {
		input []byte
		read  func(*wire.Reader)
	}{
		"number over its type": {wire.AppendUint(nil, uint16(256)), func(r *wire.Reader) { wire.Uint[uint8](r) }},
		"number over 64 bits":  {append(bytes.Repeat([]byte{0xff}, 9), 2), func(r *wire.Reader) { wire.Uint[uint64](r) }},
		"unknown flag":         {wire.AppendFlags(nil, false, true), func(r *wire.Reader) { r.Flags(new(bool)) }},
		"huge length":          {huge, func(r *wire.Reader) { r.Bytes() }},
		"huge count":           {huge, func(r *wire.Reader) { wire.List(r, (*wire.Reader).Text) }},
	} {
		r := wire.NewReader(c.input)
		if c.read(r); r.Finish() == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestFirstErrorStands(t *testing.T) {
	first := errors.New("first")
	r := wire.NewReader([]byte{7})
	r.Fail(first)
	if n, err := wire.Uint[uint8](r), r.Finish(); n != 0 || !errors.Is(err, first) {
		t.Errorf("after a failure, read %d with error %v", n, err)
	}
}

func TestAppendingToAFieldDoesNotWriteOverTheNext(t *testing.T) {
	r := wire.NewReader(wire.AppendBytes(wire.AppendBytes(nil, "a"), "b"))
	grown := append(r.Bytes(), "xx"...)
	if next := r.Text(); next != "b" {
		t.Errorf("the field after %q is %q", grown, next)
	}
}

func TestWordsSortAsTheirNumbers(t *testing.T) {
	for shift := range 64 {
		n := uint64(1) << shift
		if bytes.Compare(wire.AppendWord(nil, n-1), wire.AppendWord(nil, n)) >= 0 {
			t.Errorf("%d does not sort before %d", n-1, n)
		}
	}
}
