package hub_test

import (
	"errors"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
)

// The models of package session drive the rest of the hub.

const group = "$share/g/t"

// subscriber is an inbox that has subscribed to the topic t since position 10.
type subscriber struct {
	hub   *hub.Hub
	inbox *hub.Inbox
	epoch ident.Epoch
	group string
	head  ident.Position
	cause error
}

func newSubscriber(h *hub.Hub, version ident.Version, group string) *subscriber {
	l := &subscriber{hub: h, epoch: ident.Epoch{Version: version}, group: group, head: 10}
	l.inbox = h.Open(l.epoch, wake.NewSignal(), func(cause error) { l.cause = cause })
	if group == "" {
		l.sendEvent(state.Connected{Subscriptions: []state.Subscription{{Filter: entry.Filter{Pattern: "t"}}}})
	} else {
		l.sendEvent(state.Connected{})
		l.gainLanes()
	}
	return l
}

func (l *subscriber) dispatch(event state.Event) {
	l.hub.Dispatch(state.Applied{Head: state.Head{Position: l.head}, Events: []state.Event{event}})
}

func (l *subscriber) sendEvent(change state.Change) {
	l.dispatch(state.SessionEvent{Epoch: l.epoch, At: l.head, Change: change})
}

func (l *subscriber) gainLanes() {
	lanes := make([]state.Lane, ruleset.Lanes)
	for i := range lanes {
		lanes[i].Number = ident.Lane(i)
	}
	l.sendEvent(state.Granted{Pattern: l.group, Lanes: lanes, Gained: true})
}

// publish logs messages of which two fill an inbox.
func (l *subscriber) publish(positions ...ident.Position) {
	for _, l.head = range positions {
		l.dispatch(&state.Message{Position: l.head, Publish: entry.Publish{Topic: "t", Payload: make([]byte, limits.LiveBytes/2)}})
	}
}

func (l *subscriber) expect(t *testing.T, after ident.Position, unmatched state.Span) {
	t.Helper()
	_, lives := l.inbox.Take(nil, func(group string) bool { return group == l.group })
	if got := lives[0]; got.After != after || got.Unmatched != unmatched || got.Through != l.head {
		t.Fatalf("complete from %d to %d and unmatched in %+v, want %d to %d and %+v", got.After, got.Through, got.Unmatched, after, l.head, unmatched)
	}
}

func TestUnmatchedIsWhatCameBeforeTheFirstDroppedMatch(t *testing.T) {
	for _, group := range []string{"", group} {
		l := newSubscriber(hub.New(10), 1, group)
		l.publish(20, 30)
		l.expect(t, 10, state.Span{})
		l.publish(40, 50, 60)
		l.expect(t, 59, state.Span{After: 30, Through: 39})
		l.expect(t, 60, state.Span{})
		l.publish(70, 80, 90, 100, 110) // overflows twice
		l.expect(t, 109, state.Span{After: 60, Through: 69})
	}
}

// A span that had no match for the old lanes may have messages of the new ones.
func TestNewLanesEndTheUnmatchedSpan(t *testing.T) {
	l := newSubscriber(hub.New(10), 1, group)
	l.publish(20, 30, 40)
	l.gainLanes()
	l.expect(t, 40, state.Span{})
}

func TestDroppedBacklogEndsOneConnectionAndLetsItFinish(t *testing.T) {
	h := hub.New(10)
	slow, other := newSubscriber(h, 1, ""), newSubscriber(h, 2, "")
	slow.sendEvent(state.BacklogDropped{})
	if !errors.Is(slow.cause, hub.ErrBacklogDropped) || other.cause != nil {
		t.Fatalf("ended with %v, and the other with %v", slow.cause, other.cause)
	}
	// It has the session until its disconnect is applied, and must not pass over anything.
	slow.publish(20)
	if _, lives := slow.inbox.Take(nil, func(string) bool { return true }); len(lives[0].Messages) != 1 || h.Load().Connections != 2 {
		t.Fatalf("it has %d messages, and the hub %d connections", len(lives[0].Messages), h.Load().Connections)
	}
}

// A message that is not a copy keeps its whole commit in memory.
func TestOnlyAnInboxWithMuchOfACommitSharesItsMemory(t *testing.T) {
	l := newSubscriber(hub.New(10), 1, "")
	for _, c := range []struct {
		count    ident.Position
		isShared bool
	}{{1000, true}, {10, false}} {
		events := messages("t", l.head+1, l.head+c.count)
		l.head += c.count
		l.hub.Dispatch(state.Applied{Head: state.Head{Position: l.head}, Events: events})
		_, lives := l.inbox.Take(nil, func(string) bool { return true })
		if got := lives[0].Messages; len(got) != len(events) || (got[len(got)-1] == events[len(got)-1]) != c.isShared {
			t.Errorf("got %d of %d messages, and want the last to be shared: %t", len(got), len(events), c.isShared)
		}
	}
}

func TestSubscribersOfOneFilterLeaveInAnyOrder(t *testing.T) {
	h, all := hub.New(10), map[ident.Version]*subscriber{}
	for version := range ident.Version(5) {
		all[version] = newSubscriber(h, version+1, "")
	}
	for i, version := range []ident.Version{1, 4, 0, 2, 3} {
		p, leaving := ident.Position(11+i), all[version]
		leaving.head = p - 1
		leaving.sendEvent(state.Unsubscribed{Patterns: []string{"t", "never subscribed"}})
		delete(all, version)
		leaving.publish(p)
		for _, l := range all {
			l.expectQueue(t, p-1, p, state.Span{})
		}
		if _, lives := leaving.inbox.Take(nil, func(string) bool { return true }); len(lives[0].Messages) > 0 {
			t.Fatal("a subscriber that has left got a message")
		}
	}
}

func TestSlowSubscriberKeepsFewCommitsInMemory(t *testing.T) {
	l := newSubscriber(hub.New(10), 1, "")
	// keptCommits dispatches commits that begin with a message of another topic, and then empties the inbox.
	keptCommits := func(commits, otherPayload int) (kept int) {
		isLast := map[state.Event]bool{}
		for range commits {
			other := &state.Message{Position: l.head + 1, Publish: entry.Publish{Topic: "other", Payload: make([]byte, otherPayload)}}
			events := append([]state.Event{other}, messages("t", l.head+2, l.head+100)...)
			l.head, isLast[events[len(events)-1]] = l.head+100, true
			l.hub.Dispatch(state.Applied{Head: state.Head{Position: l.head}, Events: events})
		}
		_, lives := l.inbox.Take(nil, func(string) bool { return true })
		if len(lives[0].Messages) != 99*commits {
			t.Fatalf("the inbox has %d messages of %d commits", len(lives[0].Messages), commits)
		}
		for _, m := range lives[0].Messages {
			if isLast[m] {
				kept++
			}
		}
		return kept
	}
	for range 2 { // An inbox that was emptied shares again.
		if kept := keptCommits(30, 0); kept != limits.LiveBytes/limits.BatchBytes {
			t.Errorf("the inbox keeps %d commits in memory", kept)
		}
	}
	if keptCommits(1, limits.MiB) != 0 {
		t.Error("the inbox keeps another topic's large payload in memory")
	}
}
