package session_test

import (
	"strconv"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// A session that ends with its connection never reports progress, so what waits
// for the next report must not grow with every subscribe.
func TestFinishedScansAreBoundedBySubscriptions(t *testing.T) {
	s := session.New(session.Connection{Window: 1}, state.Session{}, nil)
	for round := ident.Version(1); round <= 100; round++ {
		for _, pattern := range []string{"kept", "dropped/" + round.String()} {
			sub := state.Subscription{Filter: entry.Filter{Pattern: pattern}, Scan: entry.Scan{SubscribeVersion: round, Pending: true}}
			s.Handle(state.SessionEvent{Change: state.Subscribed{Subscriptions: []state.Subscription{sub}}})
			s.FeedRetained(state.RetainedPage{Done: true})
			if _, step := s.Next(0); step != session.Wait {
				t.Fatalf("after an empty scan the step is %d", step)
			}
		}
		s.Handle(state.SessionEvent{Change: state.Unsubscribed{Patterns: []string{"dropped/" + round.String()}}})
	}
	want := entry.ScanProgress{Pattern: "kept", Scan: entry.Scan{SubscribeVersion: 100}}
	if scans := s.Progress().Scans; len(scans) != 1 || scans[0] != want {
		t.Fatalf("progress has %d scans, want only %+v", len(scans), want)
	}
}

// Retention lets go of a carried message once a progress leaves it out.
func TestSessionResumedForTheLastTimeReportsWhatItHasYetToSendAgain(t *testing.T) {
	stored := state.Session{Cursor: 5, Inflight: []entry.Inflight{{ID: 1, Position: 3}}}
	if got := session.New(session.Connection{Window: 1}, stored, nil).Progress().Inflight; len(got) != 1 {
		t.Fatalf("reports %+v in flight, want %+v", got, stored.Inflight)
	}
}

func TestPacketIDsWrapAroundZeroAndThoseInFlight(t *testing.T) {
	s := session.New(session.Connection{Window: 2}, state.Session{}, []state.Subscription{{Filter: entry.Filter{Pattern: "t", QoS: 1}}})
	var held ident.PacketID
	for p := ident.Position(1); p <= 70_000; p++ {
		feed(s, p, 1)
		d, step := s.Next(0)
		if step != session.Publish || d.ID == 0 || d.ID == held {
			t.Fatalf("position %d has step %d and id %d, with id %d in flight", p, step, d.ID, held)
		}
		if p == 1 {
			held = d.ID
		} else {
			s.Acknowledge(session.Ack{Kind: session.Puback, ID: d.ID})
		}
	}
}

func feed(s *session.Session, p ident.Position, qos ident.QoS) {
	m := &state.Message{Publish: entry.Publish{Topic: "t", QoS: qos}, Position: p}
	s.FeedLive("", state.LivePage{After: p - 1, LogPage: state.LogPage{Messages: []*state.Message{m}, Through: p}})
}

// The connection sleeps if what it feeds leaves the stream in need of input.
func TestStreamThatReachesItsRetainedValuesNeedsNoInput(t *testing.T) {
	sub := state.Subscription{Filter: entry.Filter{Pattern: "t"}, Start: 5, Scan: entry.Scan{SubscribeVersion: 1, At: 5, Pending: true}}
	s := session.New(session.Connection{Window: 1}, state.Session{}, []state.Subscription{sub})
	expect(t, s, session.Wait)
	s.FeedLive("", state.LivePage{LogPage: state.LogPage{Through: 5}})
	if s.NeedsInput("") {
		t.Fatal("starved, with retained values due")
	}
	expect(t, s, session.ReadRetained)
}

func expect(t *testing.T, s *session.Session, want session.Step) session.Delivery {
	t.Helper()
	d, step := s.Next(0)
	if step != want {
		t.Fatalf("step %d with %+v, want step %d", step, d, want)
	}
	return d
}

// A progress for each new subscription would be a third entry for each client that connects.
func TestScanThatFindsNothingIsReportedOnlyWithTheNextProgress(t *testing.T) {
	for _, persistent := range []bool{false, true} {
		sub := state.Subscription{Filter: entry.Filter{Pattern: "t"}, Scan: entry.Scan{SubscribeVersion: 1, Pending: true}}
		s := session.New(session.Connection{Window: 1, Persistent: persistent}, state.Session{}, []state.Subscription{sub})
		expect(t, s, session.ReadRetained)
		s.FeedRetained(state.RetainedPage{Done: true})
		expect(t, s, session.Wait)
		if s.Shrink(); s.Urgency() != session.Never || s.HasUnreportedProgress() {
			t.Error("the session asks for a progress")
		}
		if scans := s.Progress().Scans; len(scans) != 1 || scans[0].Scan.Pending {
			t.Errorf("the progress has the scans %+v, want one that has ended", scans)
		}
	}
}

// Otherwise the disconnect of a large session would report them all in one entry.
func TestManyScansThatFindNothingAskForAProgress(t *testing.T) {
	subs := make([]state.Subscription, 100)
	for i := range subs {
		subs[i] = state.Subscription{Filter: entry.Filter{Pattern: strconv.Itoa(i)}, Scan: entry.Scan{SubscribeVersion: 1, Pending: true}}
	}
	s := session.New(session.Connection{Window: 1, Persistent: true}, state.Session{}, subs)
	for range subs {
		expect(t, s, session.ReadRetained)
		s.FeedRetained(state.RetainedPage{Done: true})
	}
	expect(t, s, session.Wait)
	if s.Urgency() != session.Soon {
		t.Error("the session asks for no progress")
	}
}

func TestShrunkSessionKeepsItsCursorAndItsPacketIDs(t *testing.T) {
	s := session.New(session.Connection{Window: 1, Persistent: true}, state.Session{}, []state.Subscription{{Filter: entry.Filter{Pattern: "t", QoS: 1}}})
	for p := ident.Position(1); p <= 3; p++ {
		feed(s, p, 1)
		id := expect(t, s, session.Publish).ID
		if s.Shrink(); s.IsShrunk() || id != ident.PacketID(p) {
			t.Fatalf("delivery %d has id %d; shrunk with it in flight: %t", p, id, s.IsShrunk())
		}
		s.Acknowledge(session.Ack{Kind: session.Puback, ID: id})
		if s.Shrink(); !s.IsShrunk() {
			t.Fatal("an idle session has not shrunk")
		}
		if got := s.LastProgress(); got.Cursor != p || got.LastID != id {
			t.Fatalf("after delivery %d it reports %+v", p, got)
		}
	}
}
