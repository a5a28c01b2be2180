package store_test

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store"
	"github.com/braidmq/braidmq/store/internal/schema"
)

func ownerNamed(name string) entry.Owner {
	return entry.Owner{IsGroup: strings.HasPrefix(name, "$share/"), Name: name}
}

func positionsOfMessages(messages []*state.Message) (positions []ident.Position) {
	for _, m := range messages {
		positions = append(positions, m.Position)
	}
	return positions
}

// sweep runs the planner once, and commits to this store unless terms say otherwise.
func (f *fixture) sweep(terms store.SweepTerms) (events []state.Event) {
	f.t.Helper()
	if terms.Commit == nil {
		terms.Commit = func(command entry.Command) error {
			events = append(events, f.commit(command)...)
			return nil
		}
	}
	check(f.t, f.Sweep(terms))
	return events
}

// sweepAll gives up the whole log.
func (f *fixture) sweepAll(terms store.SweepTerms) {
	f.t.Helper()
	f.commit(entry.Floor{To: f.Retention().Tail})
	for r := f.Retention(); r.Trimmed != r.Floor; r = f.Retention() {
		if f.sweep(terms); f.Retention().Trimmed == r.Trimmed {
			f.t.Fatalf("a sweep is stuck at %+v", r)
		}
	}
}

// hasLog wants what is left of log.
func (f *fixture) hasLog(log []*state.Message) {
	f.t.Helper()
	gone := f.Retention().Trimmed.Position
	sameMessages(f.t, "log", log[gone:], f.backlog(f.t, []string{"#"}, gone, f.Head().Position))
}

func (f *fixture) carried(owner entry.Owner) (messages []*state.Message) {
	f.t.Helper()
	for after, gone := ident.Position(0), f.Retention().Trimmed.Position; after < gone; {
		page, err := f.Carried(owner, after, f.Head().Position)
		if check(f.t, err); page.Through <= after || page.Through > gone {
			f.t.Fatalf("a carried page from %d to %d ends at %d", after, gone, page.Through)
		}
		messages, after = append(messages, page.Messages...), page.Through
	}
	return messages
}

func (f *fixture) carry(owner entry.Owner) state.CarriedOver {
	if !owner.IsGroup {
		return f.session(owner.Name).CarriedOver
	}
	if g := stored(f, schema.GetGroup, owner.Name); g != nil {
		return g.CarriedOver
	}
	return state.CarriedOver{}
}

// checkAccounts works out from the holds, the bodies and the values what every count must be.
func (f *fixture) checkAccounts() {
	f.t.Helper()
	r := f.Retention()
	check(f.t, f.ReadTables(func(db schema.Reader) {
		a := audit{t: f.t, db: db, carried: map[ident.Position]*schema.Carried{}}
		a.readBodies()
		a.readOwners()
		a.readValues(r)
		holds := 0
		for p, want := range a.carried {
			got, err := schema.GetCarried(db, p)
			check(f.t, err)
			if want.Expires = got.Expires; want.HoldCount > 0 {
				a.owed, holds = a.owed+want.Size, holds+int(want.HoldCount)
			} else if !want.IsValue {
				f.t.Fatalf("position %d is carried for no reason", p)
			}
			same(f.t, "why a message is carried", *want, got)
		}
		keys, err := countKeys(db, otherTables)
		check(f.t, err)
		same(f.t, "holds and carried messages", []int{holds, len(a.carried)}, []int{keys["holds"], keys["carried"]})
		same(f.t, "sizes of what is owed and of values", []entry.Size{a.owed, a.values}, []entry.Size{r.Owed, r.Values})
	}))
}

type audit struct {
	t            tester
	db           schema.Reader
	carried      map[ident.Position]*schema.Carried
	owed, values entry.Size
}

func (a *audit) readBodies() {
	check(a.t, a.db.Scan([]byte{'b'}, nil, func(key, body []byte) bool {
		m, err := schema.DecodeMessage(ident.Position(binary.BigEndian.Uint64(key[1:])), body)
		check(a.t, err)
		a.carried[m.Position] = &schema.Carried{Size: schema.CarriedSize(m)}
		return true
	}))
}

func (a *audit) readOwners() {
	check(a.t, schema.ScanSessions(a.db, "", "", func(client string, s state.Session) bool {
		a.readHolds(entry.Owner{Name: client}, s.CarriedOver, func(h schema.Hold) bool {
			return h.Position > s.Cursor || slices.ContainsFunc(s.Inflight, func(f entry.Inflight) bool { return f.Position == h.Position })
		})
		return true
	}))
	check(a.t, schema.ScanGroups(a.db, "", "", func(pattern string, g *state.Group) bool {
		a.readHolds(ownerNamed(pattern), g.CarriedOver, func(h schema.Hold) bool { return g.Lanes[h.Lane].Owes(h.Position) })
		return true
	}))
}

func (a *audit) readHolds(owner entry.Owner, got state.CarriedOver, needs func(schema.Hold) bool) {
	want := state.CarriedOver{Through: got.Through, Lost: got.Lost, ReleaseDue: got.ReleaseDue}
	check(a.t, schema.ScanHolds(a.db, owner, 0, func(h schema.Hold) bool {
		c := a.carried[h.Position]
		if c == nil || !needs(h) && got.ReleaseDue == 0 {
			a.t.Fatalf("%s holds position %d, which has no body or is not needed", owner.Name, h.Position)
		}
		c.HoldCount++
		want.Count, want.Size, a.owed = want.Count+1, want.Size+c.Size, a.owed+schema.HoldSize(owner)
		return true
	}))
	same(a.t, "account of "+owner.Name, want, got)
}

// readValues cannot tell whether a sweep has come to a value that is still in the log.
func (a *audit) readValues(r state.Retention) {
	check(a.t, schema.ScanValues(a.db, "", "", func(topic string, v state.Value) bool {
		got, err := schema.GetCarried(a.db, v.Position)
		check(a.t, err)
		if c := a.carried[v.Position]; v.Exists() && (got.IsValue || v.Position <= r.Trimmed.Position) {
			if c == nil {
				a.t.Fatalf("the value of %q is gone", topic)
			}
			c.IsValue, a.values = true, a.values+c.Size
		}
		return true
	}))
}
