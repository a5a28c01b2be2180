package hub_test

import (
	"strconv"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
)

func TestManyFiltersAreAddedOutsideDispatchWithoutAGap(t *testing.T) {
	subscriptions := []state.Subscription{{Filter: entry.Filter{Pattern: "t"}}}
	for i := range 2 * limits.FiltersPerLock {
		subscriptions = append(subscriptions, state.Subscription{Filter: entry.Filter{Pattern: strconv.Itoa(i)}})
	}
	l := &subscriber{hub: hub.New(10), head: 10}
	l.inbox = l.hub.Open(l.epoch, wake.NewSignal(), func(error) {})
	l.sendEvent(state.Connected{Subscriptions: subscriptions})
	if l.publish(11); l.hub.Load().Bytes != 0 {
		t.Error("dispatch has added the filters")
	}
	l.inbox.Resume(state.Connected{Subscriptions: subscriptions})
	l.publish(12)
	l.sendEvent(state.Ended{})
	l.publish(13)
	_, lives := l.inbox.Take(nil, func(string) bool { return true })
	if got := lives[0]; got.After != 11 || got.Through != 12 || len(got.Messages) != 1 {
		t.Errorf("got %d messages after %d and through %d, want one, with 11 left to the store", len(got.Messages), got.After, got.Through)
	}
	l.inbox.Close()
}
