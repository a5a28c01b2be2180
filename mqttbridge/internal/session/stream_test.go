package session_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

func TestStreamDoesNotReadWhatWasUnmatched(t *testing.T) {
	live := state.LivePage{After: 90, Unmatched: state.Span{After: 10, Through: 50}, LogPage: state.LogPage{Through: 91}}
	expectRead := func(s *session.Session, want ident.Position) {
		t.Helper()
		expect(t, s, session.ReadLog)
		if _, after, through := s.BacklogToRead(); after != want || through != live.After {
			t.Fatalf("reads from %d to %d, want %d to %d", after, through, want, live.After)
		}
	}
	resume := func(cursor ident.Position, scan entry.Scan) *session.Session {
		sub := state.Subscription{Filter: entry.Filter{Pattern: "t"}, Scan: scan}
		s := session.New(session.Connection{Window: 1}, state.Session{Cursor: cursor}, []state.Subscription{sub})
		s.FeedLive("", live)
		return s
	}
	for cursor, want := range map[ident.Position]ident.Position{9: 9, 10: 50, 30: 50, 50: 50, 60: 60} {
		expectRead(resume(cursor, entry.Scan{}), want)
	}

	s := resume(5, entry.Scan{})
	expectRead(s, 5)
	s.FeedBacklog(state.LogPage{Through: 10})
	expectRead(s, 50)

	s = resume(10, entry.Scan{SubscribeVersion: 1, At: 30, Pending: true})
	expect(t, s, session.ReadRetained)
	if cursor := s.Progress().Cursor; cursor != 30 {
		t.Fatalf("the cursor is at %d, want it to pause at the scan", cursor)
	}
	s.FeedRetained(state.RetainedPage{Done: true})
	expectRead(s, 50)
}

// Retention would otherwise count them as owed, and close the connection for their loss.
func TestRaisingTheQoSReportsWhatWasSentAtQoS0(t *testing.T) {
	sub := state.Subscription{Filter: entry.Filter{Pattern: "t"}}
	s := session.New(session.Connection{Window: 1, Persistent: true}, state.Session{}, []state.Subscription{sub})
	feed(s, 1, 1)
	expect(t, s, session.Publish)
	for _, want := range []session.Urgency{session.Never, session.Soon} {
		s.Handle(state.SessionEvent{Change: state.Subscribed{Subscriptions: []state.Subscription{sub}}})
		if got := s.Urgency(); got != want {
			t.Fatalf("subscribing again at QoS %d has urgency %d, want %d", sub.QoS, got, want)
		}
		sub.QoS++
	}
}
