package session_test

import (
	"slices"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// The models' client is faithful and takes every packet. These are the other cases.

func subscriber(persistent bool, inflight ...entry.Inflight) *session.Session {
	return session.New(session.Connection{Window: 1, Persistent: persistent}, state.Session{Inflight: inflight},
		[]state.Subscription{{Filter: entry.Filter{Pattern: "t", QoS: 2}}})
}

func record(s *session.Session) {
	s.Progress()
	s.Handle(state.SessionEvent{Change: state.ProgressApplied{}})
}

func expectInflight(t *testing.T, s *session.Session, want ...entry.Awaited) {
	t.Helper()
	var got []entry.Awaited
	for _, f := range s.LastProgress().Inflight {
		got = append(got, f.Awaits)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the deliveries in flight await %v, want %v", got, want)
	}
}

func TestAnswerOfTheWrongKindChangesNothing(t *testing.T) {
	for awaits, kinds := range map[entry.Awaited][]session.AckKind{
		entry.Puback:  {session.Pubrec, session.Pubcomp},
		entry.Pubrec:  {session.Puback, session.Pubcomp},
		entry.Pubcomp: {session.Puback},
	} {
		s := subscriber(true, entry.Inflight{ID: 7, Position: 1, Awaits: awaits})
		answer := func(id ident.PacketID, want session.AckResult) {
			t.Helper()
			for _, kind := range kinds {
				if got := s.Acknowledge(session.Ack{Kind: kind, ID: id}); got != want {
					t.Fatalf("packet type %d for id %d has the result %d, want %d", kind, id, got, want)
				}
				expectInflight(t, s, awaits)
			}
		}
		answer(8, session.UnknownID)
		answer(7, session.Accepted) // This connection has not sent it yet.
		if _, step := s.Next(0); step == session.ReadMessages {
			s.FeedMessages([]*state.Message{{Position: 1}})
			expect(t, s, session.Publish)
		}
		answer(7, session.WrongType)
	}
}

func TestAnswerToAPacketThatIsHeldBackChangesNothing(t *testing.T) {
	s := subscriber(true)
	feed(s, 1, 2)
	expect(t, s, session.Wait)
	s.Acknowledge(session.Ack{Kind: session.Pubrec, ID: 1})
	expectInflight(t, s, entry.Pubrec)

	record(s)
	s.Acknowledge(session.Ack{Kind: session.Pubrec, ID: expect(t, s, session.Publish).ID})
	expect(t, s, session.Wait)
	s.Acknowledge(session.Ack{Kind: session.Pubcomp, ID: 1})
	expectInflight(t, s, entry.Pubcomp)
}

func TestRefusingPubrecEndsTheDelivery(t *testing.T) {
	s := subscriber(true)
	feed(s, 1, 2)
	expect(t, s, session.Wait)
	record(s)
	s.Acknowledge(session.Ack{Kind: session.Pubrec, ID: expect(t, s, session.Publish).ID, Code: packets.ErrQuotaExceeded.Code})
	record(s)
	expect(t, s, session.Wait)
	expectInflight(t, s)
}

func TestSessionThatCannotBeResumedWaitsForNoCommit(t *testing.T) {
	s := subscriber(false)
	feed(s, 1, 2)
	s.Acknowledge(session.Ack{Kind: session.Pubrec, ID: expect(t, s, session.Publish).ID})
	expect(t, s, session.Release)
	if s.Urgency() != session.Never || s.LastProgress() != nil {
		t.Fatal("asks for a progress")
	}
}

func TestDiscardedDeliveryFreesItsPlace(t *testing.T) {
	s := subscriber(false)
	for p := ident.Position(1); p <= 4; p++ {
		feed(s, p, ident.QoS(p%3))
		s.Discard(expect(t, s, session.Publish))
		expect(t, s, session.Wait)
	}
}

// The client may have got it on a connection that allowed larger packets.
func TestDiscardedResendAtQoS2IsReleased(t *testing.T) {
	s := subscriber(true, entry.Inflight{ID: 7, Position: 1, Awaits: entry.Pubrec})
	expect(t, s, session.ReadMessages)
	s.FeedMessages([]*state.Message{{Position: 1}})
	s.Discard(expect(t, s, session.Publish))
	expect(t, s, session.Wait)
	record(s)
	if d := expect(t, s, session.Release); d.ID != 7 {
		t.Fatalf("released id %d, want 7", d.ID)
	}
}

func TestRecallTakesWhatIsBehindInTheLane(t *testing.T) {
	const pattern = "$share/g/t"
	s := session.New(session.Connection{Window: 9}, state.Session{}, []state.Subscription{{Filter: entry.Filter{Pattern: pattern, QoS: 2}}})
	granted := state.Granted{Pattern: pattern, Routing: state.Routing{Ordered: true}, Gained: true}
	live := state.LivePage{LogPage: state.LogPage{Through: 3}}
	for i, qos := range []ident.QoS{2, 1, 0} {
		live.Messages = append(live.Messages, &state.Message{Publish: entry.Publish{Topic: "t", QoS: qos}, Position: ident.Position(i + 1)})
	}
	granted.Lanes = []state.Lane{{Number: granted.Routing.Lane(live.Messages[0]), Grant: 1}}
	s.Handle(state.SessionEvent{Change: granted})
	s.FeedLive(pattern, live)
	if expect(t, s, session.Wait); len(s.Waiting()) != 3 {
		t.Fatalf("holds back %+v, want all three", s.Waiting())
	}
	s.Handle(state.SessionEvent{At: 3, Change: state.Granted{Pattern: pattern}})
	record(s)
	expect(t, s, session.Wait)
}
