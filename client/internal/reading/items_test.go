package reading_test

import (
	"testing"

	"github.com/braidmq/braidmq/client/internal/reading"
)

// The rows are the transitions of messages in doc.go, in their order.
func TestMessageTransitions(t *testing.T) {
	play(t, []row{
		{"new: delivered under the start hook's token", hooked, func(s *scene) {
			s.notice(1, false)
			s.deliver(10)
			s.begins("start")
			s.m.HookDone(20)
			s.deliver(20, 30)
			s.reads(30)
			s.asks(`{"deliveries":[[1,2]]}`)
		}},
		{"new: delivered to a lane that is stopping", grouped, func(s *scene) {
			s.hand()
			s.notice(1, true)
			s.deliver(10)
			s.reads()
			s.equal("receipts", s.m.Receipts(), "[1]")
			s.asks("{}") // only a sign of life
		}},
		{"handed, wanted or asked: delivered again", alone, func(s *scene) {
			s.hand(5, 10, 20, 30)
			s.reconnect()
			s.commit(30)
			s.asks(`{"positions":[[30,30]]}`)
			s.commit(20)
			s.deliver(10, 20, 30)
			s.reads()
			s.confirm()
			s.commit(10)
			s.asks(`{"deliveries":[[1,2]]}`)
			s.equal("receipts", s.m.Receipts(), "[1 2 3]")
		}},
		{"buffered: read once its lane has started", hooked, func(s *scene) {
			s.notice(1, false)
			s.deliver(10)
			s.reads()
			s.equal("receipts", s.m.Receipts(), "[]")
			s.runs("start")
			s.reads(10)
			s.equal("receipts", s.m.Receipts(), "[1]")
			s.asks("")
		}},
		{"buffered: the connection ends", alone, func(s *scene) {
			s.deliver(10)
			s.reconnect()
			s.reads()
			s.equal("receipts", s.m.Receipts(), "[]")
			s.hand(10)
		}},
		{"buffered: its lane stops", grouped, func(s *scene) {
			s.hand()
			s.deliver(10)
			s.notice(1, true)
			s.equal("receipts", s.m.Receipts(), "[1]")
			s.notice(2, false)
			s.runs("lost", "start")
			s.deliver(10)
			s.reads(10)
		}},
		{"handed: Commit, before and after its lane's release", grouped, func(s *scene) {
			s.hand(10, 20)
			s.notice(1, true)
			s.runs("stop")
			s.commit(10)
			s.are(reading.Wanted, 10)
			s.asks(`{"deliveries":[[1,1]],"group":"$share/g/t","release":[{"lane":7,"grant":1}]}`)
			s.commit(20)
			s.are(reading.Abandoned, 20)
		}},
		{"abandoned: Commit when its lane is held again", grouped, func(s *scene) {
			s.hand(10, 20)
			s.m.Noticed(nil, deadline)
			s.notice(2, false)
			s.runs("lost", "start")
			s.deliver(10)
			s.commit(10, 20)
			s.reads()
			s.asks(`{"deliveries":[[3,3]],"positions":[[20,20]]}`)
		}},
		{"abandoned after a release: Commit does not use the old grant's serial", grouped, func(s *scene) {
			s.hand(10)
			s.notice(1, true)
			s.runs("stop")
			s.asks(release)
			s.commit(10)
			s.confirm()
			s.notice(2, false)
			s.commit(10)
			s.asks(`{"positions":[[10,10]]}`)
		}},
		{"wanted: asked in merged ranges, one request at a time", alone, func(s *scene) {
			s.hand(10, 20, 30, 40, 50)
			s.commit(50, 20, 10, 20)
			s.asks(`{"deliveries":[[1,2],[5,5]]}`)
			s.commit(40, 10, 30)
			s.asks("")
			s.confirm()
			s.commit(10)
			s.asks(`{"deliveries":[[3,4]]}`)
		}},
		{"asked: its confirmation", alone, func(s *scene) {
			s.hand(10, 20, 30)
			s.commit(20)
			s.asks(`{"deliveries":[[2,2]]}`)
			s.commit(30)
			s.confirm()
			s.are(reading.Handed, 10)
			s.are(reading.Committed, 20)
			s.are(reading.Wanted, 30)
		}},
		{"asked: the connection ends, and its confirmation comes late", alone, func(s *scene) {
			s.hand(10)
			s.commit(10)
			s.asks(`{"deliveries":[[1,1]]}`)
			stale := s.awaited
			s.reconnect()
			s.m.Confirmed(stale)
			s.are(reading.Wanted, 10)
			s.asks(`{"positions":[[10,10]]}`)
			s.m.Confirmed(stale)
			s.are(reading.Asked, 10)
		}},
		{"wanted or asked: its lane is granted anew", grouped, func(s *scene) {
			s.hand(10, 20)
			s.commit(10)
			s.asks(`{"deliveries":[[1,1]]}`)
			s.commit(20)
			s.notice(2, false)
			s.confirm()
			s.are(reading.Wanted, 10, 20)
			s.asks(`{"positions":[[10,10],[20,20]]}`)
		}},
		{"handed: its lane is granted anew", grouped, func(s *scene) {
			s.hand(10)
			s.notice(2, false)
			s.runs("lost", "start")
			s.deliver(10)
			s.reads()
			s.are(reading.Handed, 10)
		}},
		{"handed: its lane is granted anew, with hooks", hooked, func(s *scene) {
			s.hand(10)
			s.notice(2, false)
			s.are(reading.Abandoned, 10)
			s.runs("lost", "start")
			s.deliver(10)
			s.reads(10)
		}},
		{"handed, wanted or asked: its lane is gone", grouped, func(s *scene) {
			s.hand(10, 20, 30)
			s.commit(10)
			s.asks(`{"deliveries":[[1,1]]}`)
			s.commit(20)
			s.m.Noticed(nil, deadline)
			s.confirm()
			s.commit(30)
			s.are(reading.Abandoned, 10, 20, 30)
			s.asks("")
		}},
	})
}
