package entry_test

import (
	"strconv"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

func costOf(op entry.Op) int { return entry.Cost(entry.Entry{Client: "device", Op: op}.Append(nil)) }

func TestEachFilterCostsMoreThanAMessage(t *testing.T) {
	subscribe, unsubscribe := new(entry.Subscribe), new(entry.Unsubscribe)
	for i := range limits.Filters {
		subscribe.Filters = append(subscribe.Filters, entry.Filter{Pattern: "a/" + strconv.Itoa(i)})
		unsubscribe.Patterns = append(unsubscribe.Patterns, "a/"+strconv.Itoa(i))
	}
	messages := limits.Filters * costOf(&entry.Publish{Topic: "a/1"})
	for _, op := range []entry.Op{subscribe, unsubscribe} {
		if cost := costOf(op); cost < messages {
			t.Errorf("%T costs %d, and as many messages %d", op, cost, messages)
		}
	}
}

func TestProgressCostIsCloseToThatOfTheEntry(t *testing.T) {
	var p entry.Progress
	for i := range limits.Window {
		p.Inflight = append(p.Inflight, entry.Inflight{ID: ident.PacketID(i + 1), Position: ident.Position(1_000_000 + i)})
	}
	if got, want := entry.ProgressCost(len(p.Inflight)), costOf(&p); got < want*3/4 || got > want*5/4 {
		t.Errorf("the estimate is %d, and the cost %d", got, want)
	}
}
