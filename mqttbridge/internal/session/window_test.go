package session_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

func growing(first, most int) *session.Session {
	conn := session.Connection{FirstWindow: first, Window: most, Persistent: true, Sites: func(ident.Incarnation) ident.Site { return 1 }}
	return session.New(conn, state.Session{}, []state.Subscription{{Filter: entry.Filter{Pattern: "t", QoS: 2}}})
}

func TestWindowGrowsNoFurtherThanItsLimit(t *testing.T) {
	const most = 3
	s := growing(1, most)
	for p := ident.Position(1); p <= 3*most; p++ {
		feed(s, p, 1)
		if d := expect(t, s, session.Publish); p <= 2*most {
			s.Acknowledge(session.Ack{Kind: session.Puback, ID: d.ID})
		}
	}
	feed(s, 3*most+1, 1)
	expect(t, s, session.Wait)
}

func TestQoS2ThatWaitsForTheHealDoesNotFillAWindowThatCanGrow(t *testing.T) {
	s := growing(1, 3)
	feed(s, 1, 2)
	expect(t, s, session.Wait)
	record(s)
	id := expect(t, s, session.Publish).ID
	s.StartIsland(state.Island{Site: 1, Base: 1})
	s.Acknowledge(session.Ack{Kind: session.Pubrec, ID: id})
	feed(s, 2, 1)
	expect(t, s, session.Publish)
	feed(s, 3, 1)
	if expect(t, s, session.Wait); s.WindowAwaitsQuorum() {
		t.Fatal("the connection is to end")
	}
}
