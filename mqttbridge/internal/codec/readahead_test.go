package codec

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"
)

// dribble gives a stream in pieces of any size.
type dribble struct {
	rest   []byte
	random *rand.Rand
}

func (d *dribble) Read(p []byte) (int, error) {
	if len(d.rest) == 0 {
		return 0, io.EOF
	}
	n := copy(p[:min(len(p), anySize(d.random))], d.rest)
	d.rest = d.rest[n:]
	return n, nil
}

func anySize(random *rand.Rand) int { return 1 + random.IntN(largeBufferBytes>>random.IntN(12)) }

// Two readers take turns, so that a buffer which one gave back too early is overwritten.
func TestReadAheadKeepsTheStreamWhateverItsPieces(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var readers [2]readAhead
	var wanted [2][]byte
	for i := range readers {
		wanted[i] = make([]byte, 256*largeBufferBytes)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(wanted[i])
		readers[i] = readAhead{from: &dribble{wanted[i], random}}
	}
	for i := 0; len(wanted[i]) >= largeBufferBytes; i = 1 - i {
		var err error
		got := make([]byte, anySize(random))
		if random.IntN(8) == 0 {
			_, err = io.ReadFull(&readers[i], got)
		} else {
			got, err = readers[i].take(len(got))
		}
		if err != nil || len(got) == 0 || !bytes.HasPrefix(wanted[i], got) {
			t.Fatalf("with %d bytes to go, the next %d are wrong (%v)", len(wanted[i]), len(got), err)
		}
		wanted[i] = wanted[i][len(got):]
	}
}

func TestIdleClientIsAwaitedWithoutALargeBuffer(t *testing.T) {
	a := readAhead{from: bytes.NewReader(make([]byte, 3*smallBufferBytes))}
	if _, err := a.take(3 * smallBufferBytes); err != nil || a.large == nil {
		t.Fatalf("a large packet borrowed nothing (%v)", err)
	}
	if _, err := a.takeByte(); err == nil || a.large != nil {
		t.Errorf("the next read kept the buffer (%v)", err)
	}
}

// A whole fleet's readers may wait for the origin log at once, each with the packet that it has read.
func TestSmallPacketIsHeldWithoutALargeBuffer(t *testing.T) {
	for _, size := range []int{1, smallBufferBytes, smallBufferBytes + 1, largeBufferBytes} {
		want := bytes.Repeat([]byte{'x'}, size)
		r := NewReader(bytes.NewReader(want), largeBufferBytes)
		if err := r.Fill(); err != nil || !bytes.Equal(r.in.unread, want) {
			t.Fatalf("one read gave %d of %d bytes (%v)", r.Buffered(), size, err)
		}
		if holdsLarge := r.in.large != nil; holdsLarge != (size > smallBufferBytes) {
			t.Errorf("%d bytes hold a large buffer: %t", size, holdsLarge)
		}
	}
}
