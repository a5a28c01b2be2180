package mqttbridge_test

import (
	"context"
	"errors"
	"net"
	"runtime"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge"
)

func TestTakeoverWaitsForTheLastProgress(t *testing.T) {
	s, o := newStepped(t), persistent(v5)
	s.commit(put("value", 1))
	old := s.connect(o)
	s.subscribe(old, mqtttest.Filter("t"))
	old.ExpectPayloads("value")
	old.Ping()

	c := s.dial(o)
	s.commit(next[*entry.Evict](s))
	old.ExpectEnd(0x8E)
	s.commit(next[*entry.Disconnect](s))
	s.commit(next[*entry.Connect](s), put("live", 2))
	expectConnack(t, c, 0)
	c.ExpectDeliveries(fresh("live"))
}

func TestDisconnectThatIsOvertakenByAReconnectStillCounts(t *testing.T) {
	s, o := newStepped(t), persistent(v5)
	will := mqtttest.Message("t", "offline")
	o.Will = &will
	old := s.connect(o)
	old.Queue(packets.Packet{
		FixedHeader: packets.FixedHeader{Type: packets.Disconnect},
		Properties:  packets.Properties{SessionExpiryIntervalFlag: true}, // of zero
	})
	s.send(old)
	overtaken := next[*entry.Disconnect](s)

	c := s.dial(o)
	s.commit(next[*entry.Evict](s))
	s.commit(overtaken)
	s.commit(next[*entry.Connect](s))
	if c.Expect(packets.Connack).SessionPresent {
		t.Error("the session outlived a DISCONNECT that ended it")
	}
	if logged := s.store.Head().Position; logged != 0 {
		t.Error("the will was published after a DISCONNECT")
	}
}

func TestConnectionThatNeverEndsIsTakenOverAllTheSame(t *testing.T) {
	s, o := newStepped(t), persistent(v5)
	s.connect(o)
	c := s.dial(o)
	s.commit(next[*entry.Evict](s))
	connect, _ := both[*entry.Connect, *entry.Disconnect](s)
	s.commit(connect)
	if !c.Expect(packets.Connack).SessionPresent {
		t.Error("the session is gone")
	}
}

func TestLateDisconnectAfterAForcedTakeoverDoesNothing(t *testing.T) {
	s, o := newStepped(t), persistent(v5)
	will := mqtttest.Message("t", "offline")
	o.Will = &will
	s.subscribe(s.connect(o), mqtttest.Filter("t"))
	c, disconnect := s.forceTakeover(o)
	s.commit(disconnect, put("marker", s.clock.Next()))
	c.ExpectPayloads("offline", "marker")
}

// rival connects under a's client id, from elsewhere.
func (s *stepped) rival(a appended, previous entry.Entry) appended {
	return appended{Entry: entry.Entry{
		Client: a.Client, Epoch: s.NewEpoch(a.Epoch), Op: &entry.Connect{Previous: previous.Epoch, Expiry: entry.Never},
	}}
}

func TestOutdatedConnectIsMadeAgainWhileItsClientWaits(t *testing.T) {
	s := newStepped(t)
	c, stuck := s.dial(persistent(v5)), next[*entry.Connect](s)
	rival := s.rival(stuck, entry.Entry{})
	s.nodesAreDead.Store(true)
	s.commit(rival, stuck)
	s.commit(next[*entry.Evict](s))
	s.commit(next[*entry.Connect](s))
	if !c.Expect(packets.Connack).SessionPresent {
		t.Error("the rival's session was not resumed")
	}
}

func TestOutdatedConnectIsDroppedOnceItsClientHasGone(t *testing.T) {
	s, o := newStepped(t), mqtttest.Options{ID: mqtttest.Unique(), Version: v5}
	c, stuck := s.dial(o), next[*entry.Connect](s)
	c.Close()
	rival := s.rival(stuck, entry.Entry{})
	s.commit(rival, stuck)

	// This one's turn comes after the other's, so its entry is the first only if the
	// other made none.
	s.nodesAreDead.Store(true)
	c = s.dial(mqtttest.Options{ID: o.ID, Version: v5, Persistent: true})
	s.commit(next[*entry.Evict](s))
	s.commit(next[*entry.Connect](s))
	if !c.Expect(packets.Connack).SessionPresent {
		t.Error("a clean connect that nobody waited for wiped the session")
	}
}

func TestConnectTakenOverInItsOwnCommitIsAcceptedThenEnded(t *testing.T) {
	s := newStepped(t)
	c, own := s.dial(persistent(v5)), next[*entry.Connect](s)
	s.commit(own, s.rival(own, own.Entry))
	expectConnack(t, c, 0)
	c.ExpectEnd(0x8E)
}

func TestConnectDuringCloseTouchesNoSession(t *testing.T) {
	s, arrived := newStepped(t), make(chan struct{})
	s.awaitService <- func(ctx context.Context) {
		close(arrived)
		<-ctx.Done()
	}
	c := s.dial(mqtttest.Options{ID: "clean", Version: v5})
	<-arrived
	s.Close()
	expectConnack(t, c, 0x88)
	if len(s.appended) > 0 {
		t.Fatalf("a refused client appended %T", (<-s.appended).Op)
	}
}

func TestRefusedConnectThatIsAppliedLaterLeavesNoWillAndNoSession(t *testing.T) {
	s, o := newStepped(t), persistent(v5)
	will := mqtttest.Message("t", "offline")
	o.Will = &will
	c, stuck := s.dial(o), next[*entry.Connect](s)
	s.Interrupted(errors.New("no quorum"))
	expectConnack(t, c, 0x88)
	s.commit(stuck, next[*entry.Disconnect](s))
	if s.store.Head().Position != 0 {
		t.Error("the will of a refused client was published")
	}
	c = s.dial(o)
	s.commit(next[*entry.Connect](s))
	if c.Expect(packets.Connack).SessionPresent {
		t.Error("a client that was never connected has a session")
	}
}

func TestRefusedConnectStandsInForTheDelayedWillThatItDrops(t *testing.T) {
	s, o := newStepped(t), persistent(v5)
	will := mqtttest.Message("t", "offline")
	will.Properties.WillDelayInterval, o.Will = 60, &will
	s.connect(o).Close()
	s.commit(next[*entry.Disconnect](s))
	c, stuck := s.dial(o), next[*entry.Connect](s)
	s.Interrupted(errors.New("no quorum"))
	expectConnack(t, c, 0x88)
	s.commit(stuck, next[*entry.Disconnect](s))
	if session, err := s.store.Session(o.ID); err != nil || session.Connected || !session.Will.Armed {
		t.Errorf("the device is gone and its session is %+v (%v), want a will pending", session, err)
	}
}

// lateListener accepts each socket as an mqtttest.LateSocket.
type lateListener struct{ net.Listener }

func (l lateListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return mqtttest.LateSocket{Conn: socket}, nil
}

func TestImpatientClientGetsPastAConnectionThatNeverEnds(t *testing.T) {
	t.Parallel()
	getPastAConnectionThatNeverEnds(t, newStepped(t))
}

func TestLoadedNodeNoticesThatAnImpatientClientHasClosed(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of a close without a read")
	}
	t.Parallel()
	getPastAConnectionThatNeverEnds(t, newStepped(t, func(c *mqttbridge.Config) { c.Listener = lateListener{c.Listener} }))
}

func getPastAConnectionThatNeverEnds(t *testing.T, s *stepped) {
	o := persistent(v5)
	will := mqtttest.Message("t", "offline")
	o.Will = &will
	s.connect(o)
	impatient, evict := s.dial(o), next[*entry.Evict](s)
	impatient.Close()
	s.commit(evict)
	connect, _ := both[*entry.Connect, *entry.Disconnect](s)
	s.commit(connect)
	s.commit(next[*entry.Disconnect](s))
	s.connect(o) // with nobody left to evict
	if wills := s.store.Head().Position; wills != 1 {
		t.Errorf("%d wills were published, want that of the first connection", wills)
	}
}

func TestEndingConnectionLetsNoPublishOvertakeOneThatItSkipped(t *testing.T) {
	s := newStepped(t)
	c := s.connect(persistent(v5))
	s.Interrupted(errors.New("no quorum"))
	c.QueueWithID(mqtttest.Message("t", "sent again later"))
	c.Queue(mqtttest.AtQoS0(mqtttest.Message("t", "must not come first")))
	c.ExpectEnd(0x89)
	next[*entry.Disconnect](s) // fails on a publish
}
