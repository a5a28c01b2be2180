package hub_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
)

func messages(topic string, first, last ident.Position) (events []state.Event) {
	for p := first; p <= last; p++ {
		events = append(events, &state.Message{Position: p, Publish: entry.Publish{Topic: topic}})
	}
	return events
}

func (l *subscriber) subscribed(at ident.Position, pattern string) state.Event {
	return state.SessionEvent{Epoch: l.epoch, At: at, Change: state.Subscribed{Subscriptions: []state.Subscription{{Filter: entry.Filter{Pattern: pattern}}}}}
}

// expectQueue checks that the queue has every position above after, and its unmatched span.
func (l *subscriber) expectQueue(t *testing.T, after, through ident.Position, unmatched state.Span) {
	t.Helper()
	_, lives := l.inbox.Take(nil, func(string) bool { return true })
	if got := lives[0]; got.After != after || got.Through != through || len(got.Messages) != int(through-after) || got.Unmatched != unmatched {
		t.Errorf("%d messages from %d to %d and unmatched in %+v, want all from %d to %d and %+v",
			len(got.Messages), got.After, got.Through, got.Unmatched, after, through, unmatched)
	}
}

func TestNodeThatIsBehindSkipsAFloodForManySubscribers(t *testing.T) {
	synctest.Test(t, skipsFlood)
}

func skipsFlood(t *testing.T) {
	h, many := hub.New(10), make([]*subscriber, 100)
	for i := range many {
		many[i] = newSubscriber(h, ident.Version(i+1), "")
	}
	overlapping, alone := many[1], &subscriber{hub: h, epoch: ident.Epoch{Version: 1000}, head: 10}
	alone.inbox = h.Open(alone.epoch, wake.NewSignal(), func(error) {})
	alone.sendEvent(state.Connected{})
	alone.dispatch(alone.subscribed(10, "+"))
	overlapping.dispatch(overlapping.subscribed(10, "#"))
	behind := false
	h.IsBehind = func() bool { return behind }
	commit := func(head ident.Position, events []state.Event) {
		h.Dispatch(state.Applied{Head: state.Head{Position: head}, Events: events})
	}

	commit(1000, messages("t", 11, 1000))
	for _, l := range append(many, alone) {
		l.expectQueue(t, 10, 1000, state.Span{})
	}

	// The burst is skipped only as far as the session event, so the new filter's message is queued.
	behind = true
	burst := append(messages("other", 1001, 1005), messages("t", 1006, 2000)...)
	commit(2001, append(append(burst, many[0].subscribed(2000, "u")), messages("u", 2001, 2001)...))
	many[0].expectQueue(t, 2000, 2001, state.Span{After: 1000, Through: 1005})
	overlapping.expectQueue(t, 2000, 2001, state.Span{After: 1000, Through: 1000})
	alone.expectQueue(t, 1000, 2001, state.Span{})

	commit(2002, messages("t", 2002, 2002))
	many[0].expectQueue(t, 2002, 2002, state.Span{After: 2001, Through: 2001})

	// Once the flood is over, a few messages are queued even on a node that is behind.
	time.Sleep(time.Second)
	commit(2005, messages("t", 2003, 2005))
	many[0].expectQueue(t, 2002, 2005, state.Span{})
}
