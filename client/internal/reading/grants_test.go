package reading_test

import (
	"testing"

	"github.com/braidmq/braidmq/client/internal/reading"
)

const release = `{"group":"$share/g/t","release":[{"lane":7,"grant":1}]}`

// The rows are the transitions of grants in doc.go, in their order.
func TestGrantTransitions(t *testing.T) {
	play(t, []row{
		{"none: a notice lists it, and its hook returns", hooked, func(s *fixture) {
			s.notice(1, false)
			s.notice(1, false)
			s.deliver(10)
			s.expectNextHook("start")
			s.reads()
			s.runHooks("start")
			s.reads(10)
		}},
		{"starting, its hook not begun: stop", hooked, func(s *fixture) {
			s.notice(1, false)
			s.notice(1, true)
			s.runHooks()
			s.expectRequest(release)
		}},
		{"starting, its hook not begun: Close", hooked, func(s *fixture) {
			s.notice(1, false)
			s.m.Close(deadline)
			s.runHooks()
			s.equal("drained", s.m.Drained(), true)
		}},
		{"starting: stop", hooked, func(s *fixture) {
			s.notice(1, false)
			s.expectNextHook("start")
			s.notice(1, true)
			s.runHooks("start", "stop")
		}},
		{"active: Close, which leaves the release to the DISCONNECT", hooked, func(s *fixture) {
			s.handOut(10)
			s.deliver(20)
			s.m.Close(deadline)
			s.reads()
			s.expectNextHook("stop")
			s.commit(10)
			s.runHooks("stop")
			s.expectRequest(`{"deliveries":[[1,1]]}`)
			s.equal("drained", s.m.Drained(), false)
			s.confirm()
			s.equal("drained", s.m.Drained(), true)
		}},
		{"stopping: the stop hook returns", hooked, func(s *fixture) {
			s.handOut()
			s.notice(1, true)
			s.expectNextHook("stop")
			s.expectRequest("")
			s.runHooks("stop")
			s.expectRequest(release)
		}},
		{"stopped: released once all commits are on their way", hooked, func(s *fixture) {
			s.handOut(10, 20)
			s.notice(1, true)
			s.commit(10, 20)
			s.runHooks("stop")
			for _, want := range []string{`{"deliveries":[[1,1]]}`, `{"deliveries":[[2,2]]}`, release, ""} {
				s.expectRequestWithin(1, want)
				s.confirm()
			}
		}},
		{"a notice leaves it out", hooked, func(s *fixture) {
			s.handOut()
			s.notice(1, true)
			s.m.SetGrants(nil, deadline)
			s.runHooks("lost")
			s.expectRequest("")
		}},
		{"a notice has a new number", hooked, func(s *fixture) {
			s.handOut()
			s.notice(2, false)
			s.runHooks("lost", "start")
		}},
		{"the next connection has a notice", hooked, func(s *fixture) {
			s.handOut()
			s.reconnect()
			s.runHooks()
			s.notice(1, false)
			s.runHooks("lost", "start")
		}},
		{"the next connection has only a confirmation", hooked, func(s *fixture) {
			s.handOut(10)
			s.reconnect()
			s.commit(10)
			s.expectRequest("{}")
			s.confirm()
			s.expectState(reading.Abandoned, 10)
			s.runHooks("lost")
		}},
	})
}

func TestLifeOfASession(t *testing.T) {
	play(t, []row{
		{"a member without lanes that reads says so, once", grouped, func(s *fixture) {
			s.handOut(10)
			s.m.SetGrants(nil, deadline)
			s.expectRequest("")
			s.reads()
			s.expectRequest("{}")
			s.confirm()
			s.reads()
			s.expectRequest("")
		}},
		{"losses add up, and are told once", alone, func(s *fixture) {
			for range 2 {
				s.m.Disconnected()
				s.m.Connected(true, 3)
			}
			s.equal("lost", []uint64{s.m.TakeLost(), s.m.TakeLost()}, "[6 0]")
		}},
		{"a session that has gone ends the machine", alone, func(s *fixture) {
			s.handOut(10)
			s.commit(10)
			s.m.Disconnected()
			s.m.Connected(false, 0)
			s.m.Fail(errGaveUp)
			s.equal("the error", s.m.Err(), reading.ErrSessionLost)
			s.deliver(20)
			s.reads()
			s.expectRequest("")
			s.runHooks("lost")
			s.equal("drained", s.m.Drained(), true)
		}},
		{"a start hook that fails has no stop hook", hooked, func(s *fixture) {
			s.notice(1, false)
			s.expectNextHook("start")
			s.notice(1, true)
			s.m.StartFailed(errGaveUp)
			s.equal("the error", s.m.Err(), errGaveUp)
			s.runHooks()
		}},
	})
}

func TestEachConnectionSubscribesAfreshUntilTheSuback(t *testing.T) {
	s := &fixture{T: t}
	m := reading.New[int](reading.Config{Reset: true})
	subscribes := func() bool {
		_, ok := m.NextSubscribe()
		return ok
	}
	for range 2 {
		s.equal("clean, and subscribing without a connection", []bool{m.CleanStart(), subscribes()}, "[true false]")
		m.Connected(false, 0)
		s.equal("subscribing", []bool{subscribes(), subscribes(), m.IsSubscribed()}, "[true false false]")
		m.Disconnected()
	}
	m.Connected(false, 0)
	m.Subscribed()
	m.Disconnected()
	m.Connected(true, 0)
	s.equal("after the SUBACK", []bool{m.CleanStart(), subscribes(), m.IsSubscribed()}, "[false false true]")
}
