package store_test

import (
	"cmp"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// sessionTables hold nothing once every session and value has ended. They go by the first byte of their keys.
var sessionTables = map[byte]string{
	's': "sessions", 'u': "subscriptions", 'c': "connections", 'w': "wills", 'q': "ids",
	't': "timers", 'g': "groups", 'e': "members", 'j': "joined", 'd': "holds", 'x': "carried", 'b': "bodies", 'p': "producers",
}

var otherTables = map[byte]string{
	'm': "meta", 'n': "newest", 'v': "values", 'i': "index", 'r': "refs", 'o': "origins", 'h': "held", 'k': "cut-points", 'y': "published-wills", 'z': "skips",
	'l': "levels",
	'a': "pieces",
}

// stored reads a table through one of schema's functions.
func stored[K, V any](f *fixture, read func(schema.Reader, K) (V, error), key K) (value V) {
	f.t.Helper()
	var err error
	check(f.t, f.ReadTables(func(db schema.Reader) { value, err = read(db, key) }))
	check(f.t, err)
	return value
}

// countKeys counts the keys of each table but those to skip.
func countKeys(db schema.Reader, skip map[byte]string) (map[string]int, error) {
	counts := map[string]int{}
	return counts, db.Scan(nil, nil, func(key, _ []byte) bool {
		if table := key[0]; skip[table] == "" {
			counts[sessionTables[table]+otherTables[table]]++
		}
		return true
	})
}

func (f *fixture) sessionKeys() map[string]int { return stored(f, countKeys, otherTables) }

func (f *fixture) session(client string) state.Session {
	f.t.Helper()
	session, err := f.Session(client)
	check(f.t, err)
	return session
}

func (f *fixture) timers() []schema.Timer {
	return stored(f, func(db schema.Reader, from ident.RunTime) (timers []schema.Timer, err error) {
		err = schema.ScanTimers(db, from, func(t schema.Timer) bool {
			timers = append(timers, t)
			return true
		})
		return timers, err
	}, 0)
}

// checkDue fails if the leader would sleep through a timer.
func (f *fixture) checkDue() {
	f.t.Helper()
	if timers, due := f.timers(), f.Due(); len(timers) > 0 && (due == 0 || due > f.Skips().CommitTime(timers[0].Due)) {
		f.t.Fatalf("a tick is due at %d, but the first timer is %+v", due, timers[0])
	}
}

// checkTables works out from the sessions what every other table must hold. Both lists are sorted.
func (f *fixture) checkTables(clients, groups []string) {
	var timers []schema.Timer
	keys, subscribers, members := map[string]int{}, map[string]uint64{}, map[string][]ident.Epoch{}
	count := func(table string, when bool) {
		if when {
			keys[table]++
		}
	}
	for _, client := range clients {
		s := f.session(client)
		if s.Epoch.IsZero() {
			continue
		}
		count("sessions", true)
		count("connections", s.Connected)
		count("wills", s.Will.Armed)
		if due, ever := s.Due(); ever {
			timers = append(timers, schema.Timer{Due: due, Kind: schema.SessionTimer, Name: client})
		}
		for range stored(f, schema.Unreleased, client) {
			count("ids", true)
		}
		for _, sub := range stored(f, schema.Subscriptions, client) {
			count("subscriptions", true)
			// A session that survives a cut-off is out of its groups until it rejoins or subscribes again.
			if subscribers[sub.Pattern]++; s.Connected && (!s.SurvivesCutOff || slices.Contains(stored(f, schema.JoinedGroups, client), sub.Pattern)) {
				members[sub.Pattern] = append(members[sub.Pattern], s.Epoch)
			}
		}
	}
	for _, pattern := range groups {
		g := stored(f, schema.GetGroup, pattern)
		same(f.t, "whether there is a group", subscribers[pattern] > 0, g != nil)
		if count("groups", g != nil); g == nil {
			continue
		}
		same(f.t, "subscribers", subscribers[pattern], g.Subscribers)
		for range f.checkMembers(g, pattern, members[pattern]) {
			count("members", true)
			count("joined", true)
		}
		if due := g.Due(); due != 0 {
			timers = append(timers, schema.Timer{Due: due, Kind: schema.GroupTimer, Name: pattern})
		}
	}
	lingering := slices.DeleteFunc(f.timers(), func(t schema.Timer) bool { return t.Kind != schema.OriginTimer || !f.Origin(t.Origin).Sealed })
	timers = append(timers, lingering...)
	for range timers {
		count("timers", true)
	}
	slices.SortStableFunc(timers, func(a, b schema.Timer) int { return cmp.Compare(a.Due, b.Due) })
	same(f.t, "timers", timers, f.timers())
	same(f.t, "the count of sessions", uint64(keys["sessions"]), f.Sessions())
	same(f.t, "keys", keys, f.sessionKeys())
	f.checkDue()
}

// checkMembers wants the connected subscribers, and besides them only who is still handing over.
func (f *fixture) checkMembers(g *state.Group, pattern string, want []ident.Epoch) []state.Member {
	held := map[ident.Epoch]bool{}
	for _, lane := range &g.Lanes {
		held[lane.Holder] = true
	}
	var staying []ident.Epoch
	members := stored(f, schema.Members, pattern)
	for _, m := range members {
		if s := f.session(m.Client); !s.Connected || !s.InGroups || s.Epoch != m.Epoch || m.Leaving && !held[m.Epoch] {
			f.t.Fatalf("%+v is still a member of %s", m, pattern)
		}
		if delete(held, m.Epoch); !m.Leaving {
			staying = append(staying, m.Epoch)
		}
	}
	same(f.t, "members", want, staying)
	if len(want) == 0 {
		delete(held, ident.Epoch{})
	}
	same(f.t, "holders that are no members", nil, held)
	return members
}
