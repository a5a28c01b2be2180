package writing_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/braidmq/braidmq/client/internal/writing"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// fixture is a machine of instance "me", with room for four messages of size 10.
type fixture struct {
	*testing.T
	m   *writing.Machine[int]
	ids map[ident.Number]ident.PacketID
}

// write takes zero for an automatic number.
func (s fixture) write(numbers ...ident.Number) {
	s.Helper()
	for _, n := range numbers {
		s.refuses(10, n, nil)
	}
}

func (s fixture) refuses(size int, number ident.Number, want error) {
	s.Helper()
	taken := s.m.Taken()
	if err := s.m.Write(0, size, number); !errors.Is(err, want) || (s.m.Taken() == taken) != (want != nil) {
		s.Fatalf("Write of number %d: %v, want %v; taken went from %d to %d", number, err, want, taken, s.m.Taken())
	}
}

func (s fixture) connack(last ident.Number, instance string) {
	s.m.Disconnected(false)
	s.m.Connected(writing.Connack{Last: writing.LastWrite{Number: last, Instance: instance}, Window: 3, MaxSize: 100})
}

func (s fixture) sends(want ...ident.Number) {
	s.Helper()
	var got []ident.Number
	for e, id, ok := s.m.Next(); ok; e, id, ok = s.m.Next() {
		got, s.ids[e.Number] = append(got, e.Number), id
	}
	if !slices.Equal(got, want) {
		s.Fatalf("sent %v, want %v", got, want)
	}
}

func (s fixture) ack(n ident.Number) { s.m.Acknowledged(s.ids[n]) }

// inFlight leaves 11, 12 and 13 sent, and 14 in the buffer.
func (s fixture) inFlight() {
	s.connack(10, "earlier")
	s.write(0, 0, 0, 0)
	s.sends(11, 12, 13)
}

func (s fixture) written(count writing.Count, last ident.Number) {
	s.Helper()
	got, ok := s.m.Written(count)
	if _, more := s.m.Written(count + 1); !ok || more || got != last {
		s.Fatalf("%d written: %t, more: %t, last %d, want %d", count, ok, more, got, last)
	}
}

// ended takes the numbers in doubt, and then those not written.
func (s fixture) ended(cause error, want string) {
	s.Helper()
	end := s.m.End()
	if end == nil {
		s.Fatal("it has not ended")
	}
	var numbers [2][]ident.Number
	for i, entries := range [][]writing.Entry[int]{end.InDoubt, end.Unwritten} {
		for _, e := range entries {
			numbers[i] = append(numbers[i], e.Number)
		}
	}
	if got := fmt.Sprint(numbers[0], numbers[1]); !errors.Is(end.Cause, cause) || got != want {
		s.Fatalf("ended with %s: %v, want %s: %v", got, end.Cause, want, cause)
	}
	s.sends()
}

func play(t *testing.T, scripts map[string]func(fixture)) {
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			script(fixture{t, writing.New[int]("me", 4*(10+writing.Overhead)), map[ident.Number]ident.PacketID{}})
		})
	}
}

// The rows are the transitions in doc.go, in their order.
func TestTransitions(t *testing.T) {
	play(t, map[string]func(fixture){
		"never connected: a write has no number": func(s fixture) {
			s.write(0, 0)
			s.sends()
			s.m.Fail(errGaveUp)
			s.ended(errGaveUp, "[] [0 0]")
		},
		"never connected: a CONNACK numbers the buffer": func(s fixture) {
			s.write(0, 0)
			s.connack(7, "earlier")
			s.written(0, 7)
			s.sends(8, 9)
		},
		"never connected: a CONNACK covers manual numbers": func(s fixture) {
			s.write(5, 7, 9)
			s.connack(7, "earlier")
			s.written(2, 7)
			s.sends(9)
		},
		"has connected: a write gets the next number": func(s fixture) {
			s.connack(7, "earlier")
			s.m.Disconnected(false)
			s.write(0)
			s.m.Fail(errGaveUp)
			s.ended(errGaveUp, "[] [8]")
		},
		"has connected: a write keeps its own number": func(s fixture) {
			s.connack(7, "earlier")
			s.write(6, 20)
			s.written(1, 6)
			s.sends(20)
		},
		"a write to a full buffer waits": func(s fixture) {
			s.inFlight()
			s.refuses(1, 0, writing.ErrFull)
			s.ack(11)
			s.write(0)
		},
		"connected: room in the window sends the next": func(s fixture) {
			s.inFlight()
			s.ack(11)
			s.sends(14)
		},
		"connected: the oldest is too large": func(s fixture) {
			s.write(0)
			s.refuses(101, 0, nil)
			s.write(0)
			s.connack(0, "")
			s.sends(1)
			s.ack(1)
			s.ended(writing.ErrTooLarge, "[] [2 3]")
		},
		"connected: the oldest's PUBACK": func(s fixture) {
			s.inFlight()
			s.ack(11)
			s.written(1, 11)
		},
		"any other PUBACK": func(s fixture) {
			s.inFlight()
			s.ack(12)
			stale := s.ids[11]
			s.m.Disconnected(false)
			s.m.Acknowledged(stale)
			s.connack(10, "earlier")
			s.sends(11, 12, 13)
			s.m.Acknowledged(stale)
			s.written(0, 10)
		},
		"connected: the connection ends": func(s fixture) {
			wants := func(displaced bool) bool {
				s.m.Disconnected(displaced)
				return s.m.WantsConnection()
			}
			s.connack(0, "")
			cut, displaced := wants(false), wants(true)
			if s.write(0); !cut || displaced || !s.m.WantsConnection() {
				s.Fatalf("wants a connection when cut: %t, displaced: %t, with a message: %t", cut, displaced, s.m.WantsConnection())
			}
			s.sends()
		},
		"disconnected: the known last write": func(s fixture) {
			s.inFlight()
			s.ack(11)
			s.connack(11, "me")
			s.sends(12, 13, 14)
		},
		"disconnected: a higher number of this instance": func(s fixture) {
			s.inFlight()
			s.connack(12, "me")
			s.written(2, 12)
			s.sends(13, 14)
		},
		"disconnected: a higher number of another instance": func(s fixture) {
			s.inFlight()
			s.connack(12, "other")
			s.ended(writing.ErrOtherInstance, "[11] [12 13 14]")
			s.written(0, 10)
		},
		"disconnected: number 0 with nothing in flight": func(s fixture) {
			s.connack(10, "earlier")
			s.write(0)
			s.connack(0, "")
			s.sends(11)
		},
		"disconnected: number 0 with messages in flight": func(s fixture) {
			s.inFlight()
			s.connack(0, "")
			s.ended(writing.ErrForgotten, "[11 12 13] [14]")
		},
		"disconnected: a lower number": func(s fixture) {
			s.inFlight()
			s.connack(9, "earlier")
			s.ended(writing.ErrForgotten, "[11 12 13] [14]")
		},
		"disconnected: the known number of a new instance": func(s fixture) {
			s.inFlight()
			s.connack(10, "other")
			s.ended(writing.ErrOtherInstance, "[11 12 13] [14]")
		},
		"a fatal error is final": func(s fixture) {
			s.inFlight()
			s.m.Fail(errGaveUp)
			s.m.Fail(writing.ErrForgotten)
			s.connack(13, "me")
			s.ended(errGaveUp, "[11 12 13] [14]")
		},
	})
}

func TestLimits(t *testing.T) {
	play(t, map[string]func(fixture){
		"automatic after manual, or a number that does not rise": func(s fixture) {
			s.write(5)
			for _, n := range []ident.Number{0, 4, 5, math.MaxInt64 + 1} {
				s.refuses(10, n, writing.ErrNumbering)
			}
			s.write(6, math.MaxInt64)
		},
		"manual after automatic": func(s fixture) {
			s.write(0)
			s.refuses(10, 9, writing.ErrNumbering)
		},
		"a refused write does not fix the mode": func(s fixture) {
			s.connack(0, "")
			s.refuses(101, 9, writing.ErrTooLarge)
			s.refuses(100, 0, nil)
		},
		"a message over the buffer goes alone": func(s fixture) {
			s.refuses(1<<20, 0, nil)
			s.refuses(1, 0, writing.ErrFull)
		},
		"an expiry does not undo the first CONNACK": func(s fixture) {
			s.connack(10, "earlier")
			s.connack(0, "")
			s.write(10, 11)
			s.sends(11)
		},
		"the numbers run out": func(s fixture) {
			s.connack(math.MaxInt64-1, "earlier")
			s.write(0, 0)
			s.sends(math.MaxInt64)
			s.ack(math.MaxInt64)
			s.ended(writing.ErrNumbering, "[] [9223372036854775808]")
		},
		"packet ids wrap past zero": func(s fixture) {
			s.connack(0, "")
			for range math.MaxUint16 + 2 {
				err := s.m.Write(0, 10, 0)
				_, id, _ := s.m.Next()
				if s.m.Acknowledged(id); err != nil || id == 0 {
					s.Fatalf("packet id %d: %v", id, err)
				}
			}
			s.written(math.MaxUint16+2, math.MaxUint16+2)
		},
	})
}
