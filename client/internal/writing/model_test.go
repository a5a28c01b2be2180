package writing_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/client/internal/writing"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/testkit/proptest"
)

func TestMain(m *testing.M) { proptest.Main(m) }

var errGaveUp = errors.New("the program has given up")

// run is one instance of the program.
type run struct {
	*writing.Machine[*message]
	name     string
	manual   bool
	capacity int
	taken    []*message
	// conn is nil between connections, and stale are the PUBACKs of earlier ones.
	conn  *pipe
	stale []ident.PacketID
	// first is the number in the first CONNACK, and heard the latest that it was told of.
	greeted      bool
	first, heard ident.Number
	// The faults that entitle it to end.
	rivalled, expired, squeezed bool
	// blind means that the producer has expired with writes that this run has not heard of.
	blind bool
}

type model struct {
	broker
	run
	runs int
}

func (w *model) restart(t *rapid.T) {
	w.runs++
	w.run = run{name: fmt.Sprint("run", w.runs), manual: rapid.Bool().Draw(t, "manual"), capacity: rapid.IntRange(1, 6).Draw(t, "room") * (writing.Overhead + 50)}
	w.Machine = writing.New[*message](w.name, w.capacity)
}

func (w *model) written() (n int) {
	for n < len(w.taken) {
		if _, ok := w.Written(writing.Count(n + 1)); !ok {
			break
		}
		n++
	}
	return n
}

func (w *model) write(t *rapid.T) {
	m := &message{size: rapid.IntRange(1, 100).Draw(t, "size")}
	if w.manual {
		if m.given = rapid.SampledFrom([]ident.Number{1, 1, 3}).Draw(t, "step"); len(w.taken) > 0 {
			m.given += w.taken[len(w.taken)-1].given
		}
	}
	held := 0
	for _, m := range w.taken[w.written():] {
		held += m.size + writing.Overhead
	}
	full := held > 0 && held+m.size+writing.Overhead > w.capacity
	switch err := w.Write(m, m.size, m.given); {
	case err == nil && !full:
		w.taken = append(w.taken, m)
	case errors.Is(err, writing.ErrFull) && full, errors.Is(err, writing.ErrTooLarge) && w.squeezed:
	default:
		t.Fatalf("Write of %d bytes beside %d of %d: %v", m.size, held, w.capacity, err)
	}
}

func (w *model) send(t *rapid.T) bool {
	e, id, ok := w.Next()
	if !ok {
		return false
	}
	m := e.Message
	switch {
	case w.conn == nil:
		t.Fatal("sent without a connection")
	case m.size > w.conn.terms.MaxSize, len(w.conn.up)+len(w.conn.down) >= w.conn.terms.Window:
		t.Fatalf("sent %+v against the terms %+v", m, w.conn.terms)
	case m.sent != 0 && m.sent != e.Number, w.manual && m.given != e.Number:
		t.Fatalf("%+v went out as %d", m, e.Number)
	case !w.manual && e.Number != w.first+1+ident.Number(slices.Index(w.taken, m)):
		t.Fatalf("number %d does not follow on from %d", e.Number, w.first)
	}
	m.sent, w.conn.up = e.Number, append(w.conn.up, publish{id, m})
	return true
}

func (w *model) log(t *rapid.T) bool {
	if w.open == nil || len(w.open.up) == 0 {
		return false
	}
	m := w.apply()
	switch i := slices.Index(w.taken, m); {
	case m == nil:
		t.Fatal("a number that the producer had used was sent")
	case i < 0: // it is an earlier run's
	case m.logged || w.manual && m.given <= w.first:
		t.Fatalf("%+v is logged again", m)
	case i > 0 && !w.counts(w.taken[i-1]):
		t.Fatalf("%+v is logged ahead of the one before", m)
	}
	m.logged = true
	return true
}

func (w *model) counts(m *message) bool { return m.logged || w.manual && m.given <= w.first }

func (w *model) acknowledge() bool {
	if w.conn == nil || len(w.conn.down) == 0 {
		return false
	}
	w.Acknowledged(w.conn.down[0])
	w.conn.down = w.conn.down[1:]
	if n := w.written(); n > 0 {
		w.heard = w.taken[n-1].sent
	}
	return true
}

func (w *model) cut(displaced bool) {
	if w.conn != nil {
		w.stale = append(w.stale, w.conn.down...)
		for _, p := range w.conn.up {
			w.stale = append(w.stale, p.id)
		}
		w.conn = nil
		w.Disconnected(displaced)
	}
}

func (w *model) dial(window, maxSize int) {
	w.conn, w.heard, w.blind = w.connect(w.name, window, maxSize), w.last.Number, false
	if w.squeezed = w.squeezed || maxSize < 100; !w.greeted {
		w.greeted, w.first, w.rivalled, w.expired = true, w.last.Number, false, false
	}
	w.Connected(w.conn.terms)
}

// expire keeps clear of what no Writer can tell: an expiry that leaves no trace of writes that it has not heard of.
func (w *model) expire() {
	unheard := slices.ContainsFunc(w.taken[w.written():], func(m *message) bool { return m.logged })
	if w.conn == nil && (!unheard || w.heard != 0) {
		w.broker, w.expired, w.blind = broker{}, true, unheard
	}
}

func (w *model) rival(t *rapid.T) {
	if w.blind {
		return
	}
	w.cut(rapid.Bool().Draw(t, "told"))
	w.connect("rival", 1, 1)
	if n := rapid.Uint64Range(0, 3).Draw(t, "writes"); n > 0 {
		w.last, w.rivalled = writing.LastWrite{Number: w.last.Number + ident.Number(n), Instance: fmt.Sprint("rival", w.runs)}, true
	}
}

func (w *model) check(t *rapid.T) {
	n := w.written()
	for _, m := range w.taken[:n] {
		if !w.counts(m) {
			t.Fatalf("%+v is reported as written", m)
		}
	}
	want := w.first
	if n > 0 {
		want = max(w.taken[n-1].sent, w.taken[n-1].given)
	}
	if last, ok := w.Written(0); ok != w.greeted || last != want || int(w.Taken()) != len(w.taken) {
		t.Fatalf("the last number is %d (final %t), want %d; %d of %d are taken", last, ok, want, w.Taken(), len(w.taken))
	}
	if end := w.End(); end != nil {
		w.checkEnd(t, end, w.taken[n:])
		w.restart(t)
	}
}

func (w *model) checkEnd(t *rapid.T, end *writing.End[*message], left []*message) {
	for cause, due := range map[error]bool{writing.ErrOtherInstance: w.rivalled, writing.ErrForgotten: w.expired, writing.ErrTooLarge: w.squeezed} {
		if errors.Is(end.Cause, cause) && !due {
			t.Fatalf("ended for no reason: %v", end.Cause)
		}
	}
	if !slices.EqualFunc(slices.Concat(end.InDoubt, end.Unwritten), left, func(e writing.Entry[*message], m *message) bool { return e.Message == m }) {
		t.Fatalf("%+v does not list the %d that are left", end, len(left))
	}
	for w.log(t) { // what is on its way may yet arrive
	}
	for _, e := range end.InDoubt {
		if e.Message.sent != e.Number {
			t.Fatalf("%+v is in doubt as %d, but was not sent so", e.Message, e.Number)
		}
	}
	for _, e := range end.Unwritten {
		if e.Message.logged {
			t.Fatalf("%+v is reported as not written", e.Message)
		}
	}
}

// heal stops the faults. Everything is then written, or the machine ends for an earlier one.
func (w *model) heal(t *rapid.T) {
	if w.cut(false); w.WantsConnection() {
		w.dial(2, 100)
	}
	for busy := true; busy; {
		busy = w.send(t) || w.log(t) || w.acknowledge()
	}
	if w.End() == nil && w.written() != len(w.taken) {
		t.Fatalf("stuck with %d of %d written", w.written(), len(w.taken))
	}
	w.check(t)
}

func (w *model) step(t *rapid.T) {
	switch n := rapid.IntRange(0, 39).Draw(t, "event"); {
	case n%5 == 0:
		w.write(t)
	case n%5 == 1:
		for range rapid.IntRange(1, 4).Draw(t, "burst") {
			w.send(t)
		}
	case n%5 == 2:
		w.log(t)
	case n%5 == 3 && w.conn != nil:
		w.acknowledge()
	case n%5 == 3 && w.WantsConnection():
		w.dial(rapid.IntRange(1, 5).Draw(t, "window"), rapid.SampledFrom([]int{100, 100, 100, 60}).Draw(t, "limit"))
	case n == 4, n == 9:
		w.cut(false)
	case n == 14 && w.conn == nil: // the CONNACK is lost
		w.connect(w.name, 1, 1)
	case n == 19 && len(w.stale) > 0:
		w.Acknowledged(rapid.SampledFrom(w.stale).Draw(t, "stale"))
	case n == 24:
		w.rival(t)
	case n == 29:
		w.cut(false)
		w.expire()
	case n == 34:
		w.Fail(errGaveUp)
	case n == 39:
		w.heal(t)
	}
	w.check(t)
}

func TestEachMessageIsLoggedOnceAndReportedTruly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := new(model)
		w.restart(t)
		for range 600 { // many runs of the program, against one producer
			w.step(t)
		}
		w.heal(t)
	})
}
