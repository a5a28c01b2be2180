package rules_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/store/internal/schema"
)

func TestSweepHoldsEachMessageOnceWithoutALookupForEach(t *testing.T) {
	const messages = 100
	f := newFixture(t)
	sweep := func(client string, keep []ident.Position) {
		f.apply(entry.Sweep{Owed: []entry.OwedMessages{{Owner: entry.Owner{Name: client}, Keep: keep}}})
	}

	batch := entry.Batch{Origin: ident.Origin{Node: "a", Incarnation: 1}, First: 1}
	for _, client := range []string{"first", "second"} {
		batch.Add(entry.Entry{Client: client, Epoch: ident.Epoch{Version: 1}, Op: &entry.Connect{Expiry: entry.Never}}.Append(nil))
	}
	var all []ident.Position
	for p := range ident.Position(messages) {
		batch.Add(entry.Entry{Version: 2, Op: &entry.Publish{Topic: "t", QoS: 1}}.Append(nil))
		all = append(all, p+1)
	}
	f.apply(batch)
	f.apply(entry.Floor{To: f.Retention().Tail})
	sweep("first", all)

	f.tables.misses = 0
	sweep("second", []ident.Position{messages, 50, 1, 50})
	sweep("second", all)
	if f.tables.misses > 0 {
		t.Errorf("%d holds took %d lookups that found nothing", messages, f.tables.misses)
	}
	if s, err := schema.GetSession(f.tables, "second"); err != nil || s.CarriedOver.Count != messages {
		t.Errorf("the session holds %d messages (%v), want %d", s.CarriedOver.Count, err, messages)
	}
}
