package store_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
)

// Each name starts the next, so that a key of one cannot pass for a key of another.
var nestedTopics = []string{"t", "t/", "t/u"}

// write is a publish as its origin sees it, whatever order it arrives in.
type write struct {
	Stamp   ident.Stamp
	Topic   string
	Payload string
	Retain  bool
}

func writeOf(m *state.Message) write { return write{m.Stamp, m.Topic, string(m.Payload), m.Retain} }

// traffic is some origin logs, and batches that cover them at least once.
type traffic struct {
	// upgradeAt is the batch whose commit first raises the rules level, if there are that many.
	upgradeAt int
	logs      map[ident.Origin][]write
	batches   []entry.Batch
}

func drawTraffic(t *rapid.T) traffic {
	all := traffic{logs: map[ident.Origin][]write{}}
	for _, origin := range []ident.Origin{a1, a2, b1} {
		var (
			entries []entry.Entry
			version ident.Version
		)
		for i := range rapid.IntRange(1, 12).Draw(t, "entries") {
			version += ident.Version(rapid.IntRange(1, 3).Draw(t, "tick")) // small, so that origins tie
			topic, payload := rapid.SampledFrom(nestedTopics).Draw(t, "topic"), fmt.Sprint(origin, i)
			kinds := []entry.Entry{publish(topic, payload, version), put(topic, payload, version), put(topic, "", version)}
			e := kinds[rapid.IntRange(0, 2).Draw(t, "kind")]
			p, stamp := e.Op.(*entry.Publish), ident.Stamp{Version: version, Origin: origin.Incarnation}
			entries = append(entries, e)
			all.logs[origin] = append(all.logs[origin], write{stamp, topic, string(p.Payload), p.Retain})
		}
		cut := func(from int) (to int) {
			to = rapid.IntRange(from+1, len(entries)).Draw(t, "to")
			all.batches = append(all.batches, batch(origin, ident.Seq(from+1), entries[from:to]...))
			return to
		}
		for from := 0; from < len(entries); {
			from = cut(from)
		}
		for range rapid.IntRange(0, 3).Draw(t, "repeats") {
			cut(rapid.IntRange(0, len(entries)-1).Draw(t, "from"))
		}
	}
	order := make([]int, len(all.batches))
	for i := range order {
		order[i] = i
	}
	unshuffled := slices.Clone(all.batches)
	for i, j := range rapid.Permutation(order).Draw(t, "arrival") {
		all.batches[i] = unshuffled[j]
	}
	all.upgradeAt = rapid.IntRange(0, len(all.batches)).Draw(t, "upgrade")
	return all
}

// history is the model: a topic's writes, sorted.
func (all traffic) history(topic string) (writes []write) {
	for _, log := range all.logs {
		for _, w := range log {
			if w.Topic == topic {
				writes = append(writes, w)
			}
		}
	}
	slices.SortFunc(writes, func(a, b write) int { return a.Stamp.Compare(b.Stamp) })
	return writes
}

func (all traffic) commit(f *fixture, i int) {
	if i == all.upgradeAt {
		f.commit(entry.Upgrade{To: ruleset.Latest}, all.batches[i])
	} else {
		f.commit(all.batches[i])
	}
}

// arrive commits the batches with interruptions at random points.
func (all traffic) arrive(t *rapid.T) *fixture {
	f := fresh(t)
	at := rapid.MapOfN(rapid.IntRange(0, len(all.batches)-1), rapid.SampledFrom(interruptions[1:]), 0, 4).Draw(t, "interruptions")
	for i := range all.batches {
		all.commit(f, i)
		if interrupt, ok := at[i]; ok {
			interrupt.do(f)
		}
	}
	return f
}

func TestAnyArrivalOrderGivesTheSameRecordsAndHistory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := drawTraffic(t)
		f := all.arrive(t)
		for _, topic := range nestedTopics {
			want := all.history(topic)
			var got []write
			for _, m := range f.history(topic) {
				got = append(got, writeOf(m))
			}
			same(t, "history of "+topic, want, got)

			var newest, value write
			for _, w := range want {
				if newest = w; w.Retain {
					value = w
				}
			}
			record := f.record(topic)
			same(t, "newest of "+topic, newest, f.follow(record.Newest))
			same(t, "value of "+topic, value, f.follow(record.Value.Ref))
			same(t, "whether "+topic+" has a value", value.Payload != "", record.Value.Exists())
		}
	})
}

func (f *fixture) follow(ref state.Ref) write {
	if ref == (state.Ref{}) {
		return write{}
	}
	m := f.message(ref.Position)
	same(f.t, "stamp of a ref", m.Stamp, ref.Stamp)
	return writeOf(m)
}

func TestEachEntryIsLoggedOnceInItsOriginsOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := drawTraffic(t)
		f := all.arrive(t)

		logged := map[ident.Incarnation][]write{}
		for i, m := range f.log {
			same(t, "stored message", m, f.message(ident.Position(i+1)))
			outranks := func(earlier *state.Message) bool {
				return earlier.Topic == m.Topic && earlier.Stamp.Compare(m.Stamp) > 0
			}
			same(t, "late", slices.ContainsFunc(f.log[:i], outranks), m.Late)
			logged[m.Stamp.Origin] = append(logged[m.Stamp.Origin], writeOf(m))
		}
		arrived := map[ident.Origin]int{}
		for _, b := range all.batches {
			arrived[b.Origin] += int(b.Count)
		}
		for origin, log := range all.logs {
			same(t, "messages of "+origin.String(), log, logged[origin.Incarnation])
			last := ident.Seq(len(log))
			want := state.Origin{Origin: origin, AppliedThrough: last, Version: log[last-1].Stamp.Version, Highest: last, Duplicates: uint64(arrived[origin] - len(log))}
			same(t, "origin", want, f.Origin(origin.Incarnation))
		}
	})
}

func TestDigestDoesNotDependOnWhenAStoreFlushed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := drawTraffic(t)
		interrupted, steady := all.arrive(t), fresh(t)
		for i := range all.batches {
			all.commit(steady, i)
		}
		same(t, "digest", steady.digest(), interrupted.digest())
	})
}

// Every case is one commit, and most end at the same head, so only the sum can tell.
func TestDigestTellsStatesApart(t *testing.T) {
	as := func(op entry.Op) entry.Entry {
		return entry.Entry{Version: 9, Client: "device", Epoch: ident.Epoch{Version: 1}, Op: op}
	}
	first, second := put("t", "x", 5), put("t", "y", 9)
	connect := as(&entry.Connect{Expiry: 60})
	subscribe := func(qos ident.QoS) entry.Entry {
		return as(&entry.Subscribe{Filters: []entry.Filter{{Pattern: "t", QoS: qos}}})
	}
	seen := map[[32]byte]string{}
	for name, commands := range map[string][]entry.Command{
		"base":             {batch(a1, 1, first, second)},
		"old payload":      {batch(a1, 1, put("t", "X", 5), second)},
		"old version":      {batch(a1, 1, put("t", "x", 6), second)},
		"topic":            {batch(a1, 1, put("u", "x", 5), second)},
		"not retained":     {batch(a1, 1, publish("t", "x", 5), second)},
		"order":            {batch(a1, 1, second, first)},
		"origin":           {batch(a2, 1, first, second)},
		"duplicate":        {batch(a1, 1, first, second), batch(a1, 1, first)},
		"sealed":           {batch(a1, 1, first, second), entry.Seal{Origin: a1}},
		"held":             {batch(a1, 2, first)},
		"held otherwise":   {batch(a1, 2, second)},
		"subscription":     {batch(a1, 1, connect, subscribe(0))},
		"subscription QoS": {batch(a1, 1, connect, subscribe(1))},
		"cursor":           {batch(a1, 1, first, connect, as(&entry.Progress{Cursor: 1}))},
		"other cursor":     {batch(a1, 1, first, connect, as(&entry.Progress{}))},
	} {
		f := fresh(t)
		f.commit(commands...)
		sum := f.digest().Sum
		if other, ok := seen[sum]; ok {
			t.Errorf("%q and %q have the same digest", name, other)
		}
		seen[sum] = name
	}
}
