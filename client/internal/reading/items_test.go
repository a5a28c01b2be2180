package reading_test

import (
	"testing"

	"github.com/braidmq/braidmq/client/internal/reading"
)

// The rows are the transitions of messages in doc.go, in their order.
func TestMessageTransitions(t *testing.T) {
	play(t, []row{
		{"new: delivered under the start hook's token", hooked, func(s *fixture) {
			s.notice(1, false)
			s.deliver(10)
			s.expectNextHook("start")
			s.m.HookDone(20)
			s.deliver(20, 30)
			s.reads(30)
			s.expectRequest(`{"deliveries":[[1,2]]}`)
		}},
		{"new: delivered to a lane that is stopping", grouped, func(s *fixture) {
			s.handOut()
			s.notice(1, true)
			s.deliver(10)
			s.reads()
			s.equal("PUBACKs", s.m.TakePubacks(), "[1]")
			s.expectRequest("{}") // only a sign of life
		}},
		{"handed out, queued or sent: delivered again", alone, func(s *fixture) {
			s.handOut(5, 10, 20, 30)
			s.reconnect()
			s.commit(30)
			s.expectRequest(`{"positions":[[30,30]]}`)
			s.commit(20)
			s.deliver(10, 20, 30)
			s.reads()
			s.confirm()
			s.commit(10)
			s.expectRequest(`{"deliveries":[[1,2]]}`)
			s.equal("PUBACKs", s.m.TakePubacks(), "[1 2 3]")
		}},
		{"buffered: read once its lane has started", hooked, func(s *fixture) {
			s.notice(1, false)
			s.deliver(10)
			s.reads()
			s.equal("PUBACKs", s.m.TakePubacks(), "[]")
			s.runHooks("start")
			s.reads(10)
			s.equal("PUBACKs", s.m.TakePubacks(), "[1]")
			s.expectRequest("")
		}},
		{"buffered: the connection ends", alone, func(s *fixture) {
			s.deliver(10)
			s.reconnect()
			s.reads()
			s.equal("PUBACKs", s.m.TakePubacks(), "[]")
			s.handOut(10)
		}},
		{"buffered: its lane stops", grouped, func(s *fixture) {
			s.handOut()
			s.deliver(10)
			s.notice(1, true)
			s.equal("PUBACKs", s.m.TakePubacks(), "[1]")
			s.notice(2, false)
			s.runHooks("lost", "start")
			s.deliver(10)
			s.reads(10)
		}},
		{"handed out: Commit, before and after its lane's release", grouped, func(s *fixture) {
			s.handOut(10, 20)
			s.notice(1, true)
			s.runHooks("stop")
			s.commit(10)
			s.expectState(reading.CommitQueued, 10)
			s.expectRequest(`{"deliveries":[[1,1]],"group":"$share/g/t","release":[{"lane":7,"grant":1}]}`)
			s.commit(20)
			s.expectState(reading.Abandoned, 20)
		}},
		{"abandoned: Commit when its lane is held again", grouped, func(s *fixture) {
			s.handOut(10, 20)
			s.m.SetGrants(nil, deadline)
			s.notice(2, false)
			s.runHooks("lost", "start")
			s.deliver(10)
			s.commit(10, 20)
			s.reads()
			s.expectRequest(`{"deliveries":[[3,3]],"positions":[[20,20]]}`)
		}},
		{"abandoned after a release: Commit does not use the old grant's serial", grouped, func(s *fixture) {
			s.handOut(10)
			s.notice(1, true)
			s.runHooks("stop")
			s.expectRequest(release)
			s.commit(10)
			s.confirm()
			s.notice(2, false)
			s.commit(10)
			s.expectRequest(`{"positions":[[10,10]]}`)
		}},
		{"queued: sent in merged ranges, one request at a time", alone, func(s *fixture) {
			s.handOut(10, 20, 30, 40, 50)
			s.commit(50, 20, 10, 20)
			s.expectRequest(`{"deliveries":[[1,2],[5,5]]}`)
			s.commit(40, 10, 30)
			s.expectRequest("")
			s.confirm()
			s.commit(10)
			s.expectRequest(`{"deliveries":[[3,4]]}`)
		}},
		{"sent: its confirmation", alone, func(s *fixture) {
			s.handOut(10, 20, 30)
			s.commit(20)
			s.expectRequest(`{"deliveries":[[2,2]]}`)
			s.commit(30)
			s.confirm()
			s.expectState(reading.HandedOut, 10)
			s.expectState(reading.Committed, 20)
			s.expectState(reading.CommitQueued, 30)
		}},
		{"sent: the connection ends, and its confirmation comes late", alone, func(s *fixture) {
			s.handOut(10)
			s.commit(10)
			s.expectRequest(`{"deliveries":[[1,1]]}`)
			stale := s.awaited
			s.reconnect()
			s.m.Confirmed(stale)
			s.expectState(reading.CommitQueued, 10)
			s.expectRequest(`{"positions":[[10,10]]}`)
			s.m.Confirmed(stale)
			s.expectState(reading.CommitSent, 10)
		}},
		{"queued or sent: its lane is granted anew", grouped, func(s *fixture) {
			s.handOut(10, 20)
			s.commit(10)
			s.expectRequest(`{"deliveries":[[1,1]]}`)
			s.commit(20)
			s.notice(2, false)
			s.confirm()
			s.expectState(reading.CommitQueued, 10, 20)
			s.expectRequest(`{"positions":[[10,10],[20,20]]}`)
		}},
		{"handed out: its lane is granted anew", grouped, func(s *fixture) {
			s.handOut(10)
			s.notice(2, false)
			s.runHooks("lost", "start")
			s.deliver(10)
			s.reads()
			s.expectState(reading.HandedOut, 10)
		}},
		{"handed out: its lane is granted anew, with hooks", hooked, func(s *fixture) {
			s.handOut(10)
			s.notice(2, false)
			s.expectState(reading.Abandoned, 10)
			s.runHooks("lost", "start")
			s.deliver(10)
			s.reads(10)
		}},
		{"handed out, queued or sent: its lane is gone", grouped, func(s *fixture) {
			s.handOut(10, 20, 30)
			s.commit(10)
			s.expectRequest(`{"deliveries":[[1,1]]}`)
			s.commit(20)
			s.m.SetGrants(nil, deadline)
			s.confirm()
			s.commit(30)
			s.expectState(reading.Abandoned, 10, 20, 30)
			s.expectRequest("")
		}},
	})
}
