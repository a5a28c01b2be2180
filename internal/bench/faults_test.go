package bench

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// shortTimeout is for runs that are expected to time out.
const shortTimeout = 500 * time.Millisecond

// unreliably drops 3 of each publisher's first 40 messages, repeats 2 and reorders 1.
func unreliably() func(message) {
	held := map[uint32]message{}
	return func(m message) {
		m.ack()
		switch m.seq {
		case 0, 17, 39:
		case 5:
			m.deliver()
			m.deliver()
			m.deliver()
		case 20:
			held[m.publisher] = m
		case 23:
			m.deliver()
			held[m.publisher].deliver()
		default:
			m.deliver()
		}
	}
}

func TestFaultsAreCountedExactly(t *testing.T) {
	t.Parallel()
	for w, want := range map[Workload]counts{
		FanIn:   {published: 120, acknowledged: 120, delivered: 111, lost: 9, repeated: 6, reordered: 3},
		FanOut0: {published: 40, delivered: 111, lost: 9, repeated: 6, reordered: 3},
	} {
		t.Run(string(w), func(t *testing.T) {
			t.Parallel()
			s := specWithCount(w, 3, int(want.published))
			s.SilenceTimeout = shortTimeout
			expectCounts(t, measure(t, startFake(t, unreliably()).target, s), want)
		})
	}
}

func TestPublisherStaysWithinAheadOfItsSubscribers(t *testing.T) {
	s := specWithCount(FanOut0, 2, 64)
	s.Ahead = 8
	var held []message
	f := startFake(t, func(m message) {
		// A publisher that did not wait would have stamped them all alike, in one write.
		if int(m.seq) == s.Ahead && m.at <= held[s.Ahead-1].at {
			t.Errorf("message %d was sent along with those before it", m.seq)
		}
		switch held = append(held, m); {
		case len(held) == s.Ahead:
			for _, m := range held {
				m.deliver()
			}
		case len(held) > s.Ahead:
			m.deliver()
		}
	})
	expectCounts(t, measure(t, f.target, s), counts{published: 64, delivered: 128})
}

func TestPublisherGoesOnWhenAllThatItIsAheadByIsDropped(t *testing.T) {
	t.Parallel()
	s := specWithCount(FanOut0, 1, 20)
	s.Ahead, s.SilenceTimeout = 4, shortTimeout
	f := startFake(t, func(m message) {
		if m.seq >= 4 {
			m.deliver()
		}
	})
	expectCounts(t, measure(t, f.target, s), counts{published: 20, delivered: 16, lost: 4})
}

func TestSilentBrokerGetsOneWindowAndLosesNothingThatItAcknowledged(t *testing.T) {
	t.Parallel()
	s := specWithCount(FanIn, 2, 1000)
	s.SilenceTimeout = shortTimeout
	result, err := Run(t.Context(), startFake(t, func(message) {}).target, s, Observer{})
	expectError(t, err, "unacknowledged for 500ms")
	expectCounts(t, result, counts{published: 2 * 16})
}

func TestChangedMessageEndsTheRun(t *testing.T) {
	f := startFake(t, func(m message) {
		m.body = m.body[:len(m.body)-1]
		faithfully(m)
	})
	if _, err := Run(t.Context(), f.target, specWithCount(Pairs, 1, 1), Observer{}); !errors.Is(err, errUnexpectedMessage) {
		t.Errorf("got %v", err)
	}
}

func TestPauseFailsOverAndSendsAgainWhereOthersFail(t *testing.T) {
	hangUpOnce := func(m message) {
		if m.seq == 3 && m.first&flagDup == 0 {
			m.deliver()
			_ = m.from.socket.Close()
			return
		}
		faithfully(m)
	}
	f := startFake(t, hangUpOnce)
	result := measure(t, f.target, specWithCount(Pause, 1, 6))
	expectCounts(t, result, counts{published: 6, acknowledged: 6, delivered: 6, repeated: 1})
	if nodes := f.nodes(result.ClientPrefix + "p0"); result.Reconnects != 1 || !slices.Equal(nodes, []int{0, 1}) {
		t.Errorf("%d reconnects, over nodes %v", result.Reconnects, nodes)
	}
	if result.PauseSeconds < redialInterval.Seconds() {
		t.Errorf("the pause of %g s leaves out the reconnect", result.PauseSeconds)
	}

	_, err := Run(t.Context(), startFake(t, hangUpOnce).target, specWithCount(Pairs, 1, 6), Observer{})
	expectError(t, err, "p0 on 127.0.0.1:")
}

func TestEndsAreOnDifferentNodes(t *testing.T) {
	t.Parallel()
	f := startFake(t, faithfully)
	pairs, backlog := specWithCount(Pairs, 2, 2), specWithCount(Backlog, 1, 1)
	pairs.Cleanup, backlog.Cleanup, backlog.SilenceTimeout = 0, 0, shortTimeout
	ofPairs, ofBacklog := measure(t, f.target, pairs), measure(t, f.target, backlog)
	for id, want := range map[string][]int{
		ofPairs.ClientPrefix + "p0": {0}, ofPairs.ClientPrefix + "s0": {1},
		ofPairs.ClientPrefix + "p1": {1}, ofPairs.ClientPrefix + "s1": {0},
		ofBacklog.ClientPrefix + "s0": {0, 1},
	} {
		if got := f.nodes(id); !slices.Equal(got, want) {
			t.Errorf("%s was on nodes %v, want %v", id, got, want)
		}
	}
	// The fake keeps nothing for a client that is offline.
	expectCounts(t, ofBacklog, counts{published: 1, acknowledged: 1, lost: 1})
	if ofPairs.SessionsLeft != 2 {
		t.Errorf("%d sessions are said to be left, want 2", ofPairs.SessionsLeft)
	}
}

func TestDurationEndsARunThatHasNoCount(t *testing.T) {
	f := startFake(t, faithfully)
	s := specWithCount(FanIn, 2, 0)
	s.Duration = 20 * time.Millisecond
	r := measure(t, f.target, s)
	expectCounts(t, r, counts{published: r.Published, acknowledged: r.Published, delivered: r.Published})

	s = specWithCount(Connect, 1000, 0)
	s.Concurrency, s.Duration = 3, time.Nanosecond
	if r := measure(t, f.target, s); r.Connected < 1 || r.Connected > 3 {
		t.Errorf("%d clients connected, want only those that had begun", r.Connected)
	}
}

func TestFailuresToConnectSayWhy(t *testing.T) {
	replying := func(answer string) string {
		return serve(t, func(c *conn) {
			_, _ = c.fill(), c.write([]byte(answer))
			for c.fill() == nil { //nolint:revive // until the client leaves
			}
		})
	}
	closed := listen(t)
	addresses := map[string]string{
		"is a broker running":        closed.Addr().String(),
		"does it speak MQTT":         replying("HTTP/1.1 400 Bad Request\r\n\r\n"),
		"name or password is wrong":  replying("\x20\x02\x00\x04"),
		"refuses a subscription to":  replying("\x20\x02\x00\x00\x90\x03\x00\x01\x80"),
		"grants QoS 0 in place of 1": replying("\x20\x02\x00\x00\x90\x03\x00\x01\x00"),
		"want host:port":             "ws://127.0.0.1:1",
	}
	must(t, closed.Close()) // only now, or another might get its port
	for want, address := range addresses {
		for _, w := range []Workload{FanIn, Connect} {
			_, err := Run(t.Context(), Target{Nodes: []string{address}}, specWithCount(w, 2, 2), Observer{})
			expectError(t, err, want)
		}
	}
	s := specWithCount(FanIn, 1, 1)
	s.SilenceTimeout = time.Millisecond
	_, err := Run(t.Context(), Target{Nodes: []string{listen(t).Addr().String()}}, s, Observer{})
	expectError(t, err, "no answer within 1ms")
}

func TestConnectCountsTheClientsThatFail(t *testing.T) {
	f := startFake(t, faithfully)
	f.target.Nodes[0] = serve(t, func(c *conn) { _, _ = c.fill(), c.write([]byte{typeConnack, 2, 0, 3}) })
	if r := measure(t, f.target, specWithCount(Connect, 7, 0)); r.Connected != 4 || r.Failed != 3 || !strings.Contains(r.Failure, "unavailable") {
		t.Errorf("got %+v", r)
	}
}

func TestRefusedCredentialsLeaveNoSessions(t *testing.T) {
	var second atomic.Bool
	address := serve(t, func(c *conn) {
		if _ = c.fill(); second.Swap(true) { // the first is still waiting for its answer
			_ = c.write([]byte{typeConnack, 2, 0, byte(badCredentials)})
		}
		_ = c.fill()
	})
	r, err := Run(t.Context(), Target{Nodes: []string{address}}, specWithCount(Pairs, 2, 2), Observer{})
	if !errors.Is(err, badCredentials) || r.SessionsLeft != 0 {
		t.Errorf("got %v, and %d sessions are said to be left", err, r.SessionsLeft)
	}
}

func expectError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}
