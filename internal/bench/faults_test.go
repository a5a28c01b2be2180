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
	fleet := specWithCount(Fleet, 1, 1)
	fleet.Cleanup = 0
	ofPairs, ofBacklog, ofFleet := measure(t, f.target, pairs), measure(t, f.target, backlog), measure(t, f.target, fleet)
	for id, want := range map[string][]int{
		ofPairs.ClientPrefix + "p0": {0}, ofPairs.ClientPrefix + "s0": {1},
		ofPairs.ClientPrefix + "p1": {1}, ofPairs.ClientPrefix + "s1": {0},
		ofBacklog.ClientPrefix + "s0": {0, 1}, ofFleet.ClientPrefix + "p0": {0, 1},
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
	if ofFleet.SessionsLeft != 2 || ofFleet.RetainedLeft != 1 || ofFleet.ReconnectSeconds <= 0 {
		t.Errorf("got %+v", ofFleet)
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
		"want host:port":             "tcp://127.0.0.1:1",
		"with no user name":          "ws://ann:secret@127.0.0.1:1",
		"is the path right":          "ws://" + replying("HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"),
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
	t.Parallel()
	f := startFake(t, faithfully)
	f.target.Nodes[0] = serve(t, func(c *conn) { _, _ = c.fill(), c.write([]byte{typeConnack, 2, 0, 3}) })
	s := specWithCount(Connect, 7, 0)
	s.SilenceTimeout = shortTimeout
	if r := measure(t, f.target, s); r.Connected != 4 || r.Failed != 3 || !strings.Contains(r.Failure, "unavailable") {
		t.Errorf("got %+v", r)
	}
}

func TestBusyBrokerIsTriedAgainAndTheWaitCounts(t *testing.T) {
	t.Parallel()
	var tries atomic.Int32
	address := serve(t, func(c *conn) {
		code := byte(0x89)
		if _ = c.fill(); tries.Add(1) > 2 {
			code = 0
		}
		_, _ = c.write([]byte{typeConnack, 3, 0, code, 0}), c.fill()
	})
	s := specWithCount(SuiteConnect, 1, 0)
	s.MQTT5 = true
	r := measure(t, Target{Nodes: []string{address}}, s)
	if r.Connected != 1 || r.Failed != 0 || r.Retries != 2 || r.Latency.Max < millis(firstBackoff) {
		t.Errorf("got %+v, with latency %+v", r, r.Latency)
	}
}

// A connect that is refused as busy may still have made the session.
func TestClientSubscribesIfItsFirstSessionIsAlreadyPresent(t *testing.T) {
	t.Parallel()
	var subscribed atomic.Bool
	address := serve(t, func(c *conn) {
		_, _ = c.fill(), c.write([]byte{typeConnack, 2, 1, 0})
		_, _, _ = c.next()
		_ = c.fill()
		if p, ok, _ := c.next(); ok && p.kind() == typeSubscribe {
			subscribed.Store(true)
			_, _ = c.write([]byte{typeSuback, 3, p.body[0], p.body[1], 1}), c.fill()
		}
	})
	s := specWithCount(Connect, 1, 0)
	s.Cleanup = 0
	if r := measure(t, Target{Nodes: []string{address}}, s); r.Connected != 1 || !subscribed.Load() {
		t.Errorf("subscribed is %t, with %+v", subscribed.Load(), r)
	}
}

func TestConnectRateSpreadsTheClients(t *testing.T) {
	t.Parallel()
	s := specWithCount(SuiteConnect, 6, 0)
	s.ConnectRate = 50
	if r := measure(t, startFake(t, faithfully).target, s); r.Connected != 6 || r.Seconds < 0.1 {
		t.Errorf("got %+v", r)
	}
}

// The fake knows no groups: it sends a message to whichever members the test picks.
func TestGroupCountsAMessageOnceWhicheverMembersGetIt(t *testing.T) {
	t.Parallel()
	f := startFake(t, func(m message) {
		m.ack()
		for i, member := range m.broker.peers[:2] {
			if m.seq != 4 && (m.seq == 7 || int(m.seq)%2 == i) {
				_ = member.write(encode(m.first, m.body))
			}
		}
	})
	s := specWithCount(FanIn, 1, 10)
	s.Members, s.SilenceTimeout = 2, shortTimeout
	expectCounts(t, measure(t, f.target, s), counts{published: 10, acknowledged: 10, delivered: 9, lost: 1, repeated: 1})
}

func TestReceiveMaximumNarrowsTheWindow(t *testing.T) {
	t.Parallel()
	address := serve(t, func(c *conn) {
		for c.fill() == nil {
			for p, ok, _ := c.next(); ok; p, ok, _ = c.next() {
				_ = c.write([]byte(map[byte]string{
					typeConnect:   "\x20\x0d\x00\x00\x0a" + "\x26\x00\x01k\x00\x01v" + "\x21\x00\x03",
					typeSubscribe: "\x90\x04\x00\x01\x00\x01",
				}[p.kind()]))
			}
		}
	})
	s := specWithCount(FanIn, 1, 100)
	s.MQTT5, s.SilenceTimeout = true, shortTimeout
	result, err := Run(t.Context(), Target{Nodes: []string{address}}, s, Observer{})
	expectError(t, err, "unacknowledged for 500ms")
	expectCounts(t, result, counts{published: 3})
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
