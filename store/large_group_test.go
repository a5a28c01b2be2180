package store_test

import (
	"fmt"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Apply skips assigning lanes while a group has a member for every lane. It must start again in time.
func TestGroupWithMoreMembersThanLanesKeepsEveryLaneServed(t *testing.T) {
	const pattern, members = "$share/g/t", ruleset.Lanes + 10
	f, seq := fresh(t), ident.Seq(0)
	ship := func(from, to int, ops ...entry.Op) {
		b := entry.Batch{Origin: a1, First: seq + 1}
		for i := from; i < to; i++ {
			for _, op := range ops {
				b.Add(entry.Entry{Client: fmt.Sprintf("%03d", i), Epoch: ident.Epoch{Version: ident.Version(i + 1)}, Op: op}.Append(nil))
			}
		}
		seq = b.Last()
		f.commit(b)
	}
	join := func(from, to int, ordered bool) {
		ship(from, to, &entry.Connect{}, &entry.Subscribe{Filters: []entry.Filter{{Pattern: pattern, Ordered: ordered}}})
	}
	expect := func(holders, stopping int) {
		t.Helper()
		held, stops := map[ident.Epoch]bool{}, 0
		for _, lane := range stored(f, schema.GetGroup, pattern).Lanes {
			if held[lane.Holder] = true; lane.Deadline != 0 {
				stops++
			}
		}
		same(t, "holders, stopping lanes and free lanes", []any{holders, stopping, false}, []any{len(held), stops, held[ident.Epoch{}]})
	}

	join(0, members-2, false)
	join(members-2, members-1, false)
	expect(ruleset.Lanes, 0)
	join(members-1, members, true)
	same(t, "order", true, stored(f, schema.GetGroup, pattern).Routing.Ordered)

	ship(0, 10, &entry.Disconnect{})
	expect(ruleset.Lanes, 0)
	ship(10, 11, &entry.Disconnect{})
	expect(ruleset.Lanes-1, 0)
	join(members, members+1, false)
	expect(ruleset.Lanes-1, 1)
}
