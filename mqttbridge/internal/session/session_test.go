package session_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// A session that ends with its connection never reports progress, so what waits
// for the next report must not grow with every subscribe.
func TestFinishedScansAreBoundedBySubscriptions(t *testing.T) {
	s := session.New(session.Connection{Window: 1}, state.Session{}, nil)
	for round := ident.Version(1); round <= 100; round++ {
		for _, pattern := range []string{"kept", "dropped/" + round.String()} {
			s.Subscribe([]state.Subscription{{Filter: entry.Filter{Pattern: pattern}, Scan: entry.Scan{Round: round, Pending: true}}})
			s.FeedRetained(state.RetainedPage{Done: true})
			if _, need := s.Next(); need != session.Log {
				t.Fatalf("after an empty scan the need is %d", need)
			}
		}
		s.Unsubscribe("dropped/" + round.String())
	}
	want := entry.ScanPoint{Pattern: "kept", Scan: entry.Scan{Round: 100}}
	if scans := s.Progress().Scans; len(scans) != 1 || scans[0] != want {
		t.Fatalf("progress has %d scans, want only %+v", len(scans), want)
	}
}

func TestPacketIDsWrapAroundZeroAndThoseInFlight(t *testing.T) {
	s := session.New(session.Connection{Window: 2}, state.Session{}, []state.Subscription{{Filter: entry.Filter{Pattern: "t", QoS: 1}}})
	var held ident.PacketID
	for p := ident.Position(1); p <= 70_000; p++ {
		s.FeedLog(state.LogPage{Messages: []*state.Message{{Publish: entry.Publish{Topic: "t", QoS: 1}, Position: p}}, Through: p})
		d, need := s.Next()
		if need != session.Nothing || d.ID == 0 || d.ID == held {
			t.Fatalf("position %d has need %d and id %d, with id %d in flight", p, need, d.ID, held)
		}
		if p == 1 {
			held = d.ID
		} else {
			s.Acknowledge(d.ID)
		}
	}
}
