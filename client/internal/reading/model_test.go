package reading_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/internal/testkit/proptest"
)

func TestMain(m *testing.M) { proptest.Main(m) }

const group = "$share/g/t"

var (
	lanes     = []reading.Lane{0, 1, 2}
	deadline  = time.Unix(1, 0)
	errGaveUp = errors.New("the program has given up")
)

type model struct {
	broker
	program
	// told is the last notice that the client has had, and synced that this connection has spoken of lanes.
	told   []extension.Grant
	synced bool
	// arrived and receipted count this connection's deliveries, and asked has what it has committed.
	arrived, receipted int
	asked              map[*message]bool
	// stale are the requests of earlier connections.
	stale []ident.PacketID
}

func (w *model) connect(give []reading.Lane) {
	w.conn = &pipe{window: map[*message]extension.Serial{}, held: map[reading.Lane]extension.Grant{}}
	w.synced, w.arrived, w.receipted, w.asked = false, 0, 0, map[*message]bool{}
	if w.m.Connected(true, 0); w.config.Group != "" && len(give) > 0 { // a member without lanes gets no notice
		w.regrant(give, nil)
	}
}

func (w *model) cut() {
	for _, r := range w.conn.up {
		w.stale = append(w.stale, r.id)
	}
	for _, p := range w.conn.down {
		w.stale = append(w.stale, p.confirms)
	}
	w.conn = nil
	w.m.Disconnected()
}

func (w *model) learn(notice []extension.Grant) {
	for _, old := range w.told {
		if i := slices.IndexFunc(notice, func(g extension.Grant) bool { return g.Lane == old.Lane }); i < 0 || notice[i].Grant != old.Grant {
			w.lose(reading.Lane(old.Lane), i >= 0)
			for m := range w.asked {
				w.asked[m] = w.asked[m] && m.lane != reading.Lane(old.Lane)
			}
		}
	}
	w.told, w.synced = notice, true
}

func (w *model) receive() bool {
	if w.conn == nil || len(w.conn.down) == 0 {
		return false
	}
	p := w.conn.down[0]
	switch w.conn.down = w.conn.down[1:]; {
	case p.delivery != nil:
		w.arrived++
		w.m.Deliver(*p.delivery)
	case p.notice != nil:
		w.learn(p.notice)
		w.m.SetGrants(p.notice, deadline)
	default:
		if !w.synced {
			w.learn(nil)
		}
		w.m.Confirmed(p.confirms)
	}
	return true
}

func (w *model) send(t *rapid.T, limit int) bool {
	receipts := w.m.TakePubacks()
	for _, id := range receipts {
		if w.receipted++; w.conn == nil || int(id) != w.receipted || w.receipted > w.arrived {
			t.Fatalf("PUBACK %d, want %d of %d", id, w.receipted, w.arrived)
		}
		w.conn.unread--
	}
	id, r, ok := w.m.NextRequest(limit)
	if !ok {
		return len(receipts) > 0
	}
	if w.conn == nil || len(w.conn.up) > 0 {
		t.Fatalf("%+v is sent without a connection, or beside another", r)
	}
	named := w.named(t, r)
	if len(named)+len(r.Release) > limit {
		t.Fatalf("%+v does not fit %d", r, limit)
	}
	for _, m := range named {
		if !m.done || w.asked[m] {
			t.Fatalf("%+v covers %+v; it was sent before: %t", r, m, w.asked[m])
		}
		w.asked[m] = true
	}
	for _, g := range r.Release {
		lane := reading.Lane(g.Lane)
		if slices.ContainsFunc(w.pending, func(i *item) bool { return i.Message.lane == lane && i.State() == reading.CommitQueued }) {
			t.Fatalf("%+v overtakes a commit", r)
		}
		if r.Group != group || !slices.Contains(w.told, extension.Grant{Lane: g.Lane, Grant: g.Grant, Stop: true}) {
			t.Fatalf("%+v releases what was not asked for: %+v", r, w.told)
		}
		for _, i := range w.handed {
			w.moved[i.Message] = w.moved[i.Message] || i.Message.lane == lane
		}
	}
	w.conn.up = append(w.conn.up, request{id, r})
	return true
}

func (w *model) readOne(t *rapid.T) bool {
	i := w.read(t)
	if i != nil && !slices.Contains(w.conn.serials[w.receipted:w.arrived], i.Message) {
		t.Fatalf("%+v had its PUBACK before it was read", i.Message)
	}
	return i != nil
}

func (w *model) commitOne(i *item) {
	if i.State() == reading.Abandoned {
		w.moved[i.Message] = true
		// The machine keeps no record of what is committed, so an old grant's copy asks anew.
		w.asked[i.Message] = w.asked[i.Message] && !i.Message.recorded
	}
	w.commit(i)
}

// runHook has a start hook say that the program has dealt with the lane up to some message.
func (w *model) runHook(t *rapid.T) bool {
	return w.turnHook(t, func(lane reading.Lane) (after ident.Position) {
		if w.config.HasHooks && len(w.log) > 0 && rapid.Bool().Draw(t, "stored") {
			after = rapid.SampledFrom(w.log).Draw(t, "after").position
		}
		for _, m := range w.log {
			m.done = m.done || m.lane == lane && m.position <= after
		}
		return after
	})
}

func (w *model) reshuffle(t *rapid.T, lane reading.Lane) {
	switch n := rapid.IntRange(0, 3).Draw(t, "change"); {
	case w.conn == nil || !w.holds(lane) && n == 3: // another member commits one
		if i := slices.IndexFunc(w.log, func(m *message) bool { return m.lane == lane && !m.recorded }); i >= 0 {
			w.log[i].recorded = true
		}
	case !w.holds(lane) || n == 3:
		w.regrant([]reading.Lane{lane}, nil)
	case n == 2:
		w.regrant(nil, []reading.Lane{lane})
	default:
		w.askToStop(lane)
	}
}

func (w *model) step(t *rapid.T) {
	lane := reading.SessionLane
	n := rapid.Uint64().Draw(t, "event") * 0x9e3779b97f4a7c15 >> 32 // rapid favours small numbers
	if w.config.Group != "" {
		lane = lanes[n/24%3]
	}
	switch event := n % 24; {
	case event < 2:
		w.publish(lane, ident.Position(event))
	case event < 5:
		w.deliver()
	case event < 10:
		w.receive()
	case event < 12:
		w.readOne(t)
	case event < 14 && len(w.handed) > 0:
		w.commitOne(w.handed[len(w.handed)-1-rapid.IntRange(0, len(w.handed)-1).Draw(t, "back")])
	case event < 17:
		w.send(t, rapid.SampledFrom([]int{100, 1, 2}).Draw(t, "room"))
	case event < 19:
		w.record()
	case event < 21:
		w.runHook(t)
	case event == 21 && lane != reading.SessionLane:
		w.reshuffle(t, lane)
	case w.conn == nil && w.m.Err() == nil:
		w.connect(lanes[n/72%4:])
	case event == 22 && len(w.stale) > 0:
		w.m.Confirmed(rapid.SampledFrom(w.stale).Draw(t, "stale"))
	case event == 23 && w.conn != nil && n/72%2 == 0:
		w.cut()
	}
	w.check(t)
}

// settle runs everything but the program's reads and commits, without faults, until it rests.
func (w *model) settle(t *rapid.T) {
	if w.conn == nil && w.m.Err() == nil {
		w.connect(nil)
	}
	for w.receive() || w.send(t, 3) || w.record() || w.runHook(t) || w.deliver() {
		w.check(t)
	}
	if !w.m.Drained() || len(w.pending) > 0 && w.m.Err() == nil {
		t.Fatalf("at rest with %d commits pending; drained: %t", len(w.pending), w.m.Drained())
	}
}

// finish gives the member every lane, and has the program commit all that it gets.
func (w *model) finish(t *rapid.T) {
	w.settle(t)
	for _, lane := range lanes {
		if w.conn.held[lane].Stop {
			t.Fatalf("lane %d is never released", lane)
		}
		if w.config.Group != "" && !w.holds(lane) {
			w.regrant([]reading.Lane{lane}, nil)
		}
	}
	for more := true; more; {
		for _, i := range w.handed {
			if i.State() == reading.HandedOut {
				w.commitOne(i)
			}
		}
		w.settle(t)
		more = w.readOne(t)
	}
	if i := slices.IndexFunc(w.log, func(m *message) bool { return !m.recorded }); i >= 0 {
		t.Fatalf("%+v is skipped", w.log[i])
	}
}

func TestNothingIsSkippedAndNoCommitHangs(t *testing.T) {
	for name, config := range map[string]reading.Config{"session": {}, "group": {Group: group}, "group with hooks": {Group: group, HasHooks: true}} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			w := &model{program: program{
				m: reading.New[*message](config), config: config, work: map[reading.Lane]*work{}, kept: map[*message]bool{}, moved: map[*message]bool{},
			}}
			if w.m.Subscribed(); config.Group == "" {
				w.work[reading.SessionLane] = &work{ready: true}
			}
			for range 400 {
				w.step(t)
			}
			switch rapid.SampledFrom([]string{"finish", "close", "fail"}).Draw(t, "end") {
			case "finish":
				w.finish(t)
				w.m.Close(deadline)
			case "close":
				w.m.Close(deadline)
			default:
				w.m.Fail(errGaveUp)
				w.conn = nil
			}
			for range 40 {
				w.step(t)
			}
			if w.settle(t); len(w.work) > 0 {
				t.Fatalf("%d grants have had no stop hook", len(w.work))
			}
		}))
	}
}
