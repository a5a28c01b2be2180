package carry_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/carry"
	"github.com/braidmq/braidmq/store/internal/schema"
)

var zeros = make([]byte, 16*limits.MiB)

// scenario is a part of the log and its owners.
type scenario struct {
	size, used entry.Size
	sessions   []carry.Session
	// log has nil for an unreadable message.
	log []*state.Message
}

func (s *scenario) offlineSession(client string, patterns ...string) *carry.Session {
	session := carry.Session{Client: client}
	for _, pattern := range patterns {
		session.Subscriptions = append(session.Subscriptions, state.Subscription{Filter: entry.Filter{Pattern: pattern, QoS: 1}})
	}
	s.sessions = append(s.sessions, session)
	return &s.sessions[len(s.sessions)-1]
}

// shareOutUsed adds the small owners that keep what is used.
func (s *scenario) shareOutUsed() {
	const share = 64 * limits.KiB
	for range s.used/share + 1 {
		s.offlineSession("other").CarriedOver.Size = share
	}
}

// publish adds messages that each count for size.
func (s *scenario) publish(topic string, count, size int) {
	for range count {
		m := &state.Message{Position: ident.Position(len(s.log) + 1), Publish: entry.Publish{Topic: topic, QoS: 1}}
		m.Payload = zeros[:size-int(schema.CarriedSize(m))]
		s.log = append(s.log, m)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func siteOf(origin ident.Incarnation) ident.Site { return ident.Site(origin) }

// read makes a plan that has read the log, and has yet to plan its sessions.
func (s *scenario) read(t testing.TB, commit func(entry.Command) error) *carry.Plan {
	through := entry.CutPoint{Position: ident.Position(len(s.log))}
	p := carry.NewPlan(state.Retention{Owed: s.used}, through, state.Policy{Size: s.size}, 0, siteOf, commit)
	for _, session := range s.sessions {
		check(t, p.AddSession(session))
	}
	for i, m := range s.log {
		if m == nil {
			p.Unreadable(ident.Position(i + 1))
		} else {
			check(t, p.Read(m, m.Retain, 0))
		}
	}
	return p
}

func (s *scenario) planSessions(t testing.TB, p *carry.Plan) {
	for _, session := range s.sessions {
		check(t, p.PlanSession(session))
	}
	check(t, p.Finish())
}

type outcome struct{ Kept, Lost int }

// plan checks that the sweeps are one chain, each within its bounds but for its last message.
func (s *scenario) plan(t *testing.T) map[string]outcome {
	t.Helper()
	var last entry.Sweep
	outcomes, written := map[string]outcome{}, map[ident.Position]bool{}
	s.planSessions(t, s.read(t, func(command entry.Command) error {
		sweep := command.(entry.Sweep)
		positions, keys, bytes := sweep.Values, len(sweep.Values), 0
		for _, owed := range sweep.Owed {
			o := outcomes[owed.Owner.Name]
			outcomes[owed.Owner.Name] = outcome{o.Kept + len(owed.Keep), o.Lost + int(owed.Lost)}
			positions, keys = append(positions, owed.Keep...), keys+max(len(owed.Keep), 1)
		}
		for i, p := range positions {
			if !written[p] && i < len(positions)-1 {
				bytes += len(s.log[p-1].Payload)
			}
			written[p] = true
		}
		if keys > limits.SweepKeys || bytes > limits.SweepBytes || sweep.Follows != last.ID || last.Trimmed.Position != 0 {
			t.Fatalf("a sweep of %d keys and %d bytes follows %d, after sweep %d to %d", keys, bytes, sweep.Follows, last.ID, last.Trimmed.Position)
		}
		last = sweep
		return nil
	}))
	same(t, "where the last sweep ends", len(s.log), int(last.Trimmed.Position))
	return outcomes
}

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestEachBoundOfTheQuota(t *testing.T) {
	const kib, mib, gib = limits.KiB, limits.MiB, limits.GiB
	for name, c := range map[string]struct {
		policy, used      entry.Size
		has               state.CarriedOver
		count, size, kept int
	}{
		"an owner's least":           {count: 300, size: kib, kept: 256},
		"an owner's part":            {policy: 64 * mib, count: 40, size: 64 * kib, kept: 32},
		"an owner's most":            {policy: 100 * gib, count: 70, size: mib, kept: 64},
		"an owner's count":           {policy: gib, count: 10_001, size: 128, kept: 10_000},
		"one message of any size":    {count: 2, size: 10 * mib, kept: 1},
		"less what it has":           {has: state.CarriedOver{Count: 1, Size: 250 * kib}, count: 9, size: kib, kept: 6},
		"the least total":            {used: 4*mib - 1, count: 2, size: 100 * kib, kept: 1},
		"a total by the policy":      {policy: gib, used: 128*mib - 1, count: 2, size: 100 * kib, kept: 1},
		"a small share beyond it":    {used: 4 * mib, count: 99, size: kib, kept: 64},
		"the total of small shares":  {used: 12*mib - 10*kib, count: 99, size: kib, kept: 10},
		"a few messages beyond that": {used: 12 * mib, count: 99, size: kib, kept: 4},
		"the total of all":           {used: 20*mib - 1, count: 99, size: kib, kept: 1},
		"all, by the policy":         {policy: gib, used: 256*mib - 1, count: 99, size: kib, kept: 1},
		"nothing left":               {used: 20 * mib, count: 99, size: kib},
	} {
		s := scenario{size: c.policy, used: c.used}
		s.shareOutUsed()
		s.offlineSession("device", "t").CarriedOver = c.has
		s.publish("t", c.count, c.size)
		same(t, name, outcome{c.kept, c.count - c.kept}, s.plan(t)["device"])
	}
}

func TestWhatALargeOwnerKeepsBeyondItsQuotaLeavesTheReserveAlone(t *testing.T) {
	s := scenario{size: limits.GiB, used: limits.GiB}
	s.offlineSession("backend", "t").CarriedOver = state.CarriedOver{Count: 1000, Size: limits.GiB}
	s.offlineSession("device", "t")
	s.publish("t", 10, limits.KiB)
	same(t, "outcomes", map[string]outcome{"backend": {0, 10}, "device": {10, 0}}, s.plan(t))
}

func TestIslandsBacklogTakesNoQuotaOfThoseItHasServed(t *testing.T) {
	var s scenario
	s.offlineSession("elsewhere", "#")
	s.offlineSession("served", "#").ServedAhead.ServedByIsland = token.ServedByIsland{Site: 1, Through: 990}
	s.offlineSession("of another site", "#").ServedAhead.ServedByIsland = token.ServedByIsland{Site: 2, Through: 990}
	s.offlineSession("unacknowledged", "#").ServedAhead = entry.ServedAhead{ServedByIsland: token.ServedByIsland{Site: 1, Through: 990}, Unpositioned: []entry.Unpositioned{{Version: 7}}}
	s.publish("t", 1000, limits.KiB)
	for i, m := range s.log {
		m.Stamp, m.AwaitsQuorum = ident.Stamp{Version: ident.Version(i + 1), Origin: 1}, i < 3
	}
	same(t, "outcomes", map[string]outcome{
		"elsewhere": {256, 744}, "of another site": {256, 744}, "served": {3 + 10, 0}, "unacknowledged": {3 + 1 + 10, 0},
	}, s.plan(t))
}

func TestCommandOutlivesOfflineSessionsThatHaveUsedUpTheirTotal(t *testing.T) {
	var s scenario
	for i := range 40 {
		s.offlineSession(fmt.Sprint("backend", i), fmt.Sprint("large/", i))
		s.publish(fmt.Sprint("large/", i), 5, 100*limits.KiB)
	}
	for i := range 1000 {
		s.offlineSession(fmt.Sprint("fleet", i), "broadcast")
	}
	s.publish("broadcast", 1000, 128)
	s.offlineSession("the last device", "command")
	s.publish("command", 1, 200)
	got := s.plan(t)
	same(t, "the last backend", outcome{Lost: 5}, got["backend39"])
	same(t, "the last of the fleet", outcome{Kept: 4, Lost: 996}, got["fleet999"])
	same(t, "the device", outcome{Kept: 1}, got["the last device"])
}

func TestBroadcastIsPaidForOnce(t *testing.T) {
	var s scenario
	for i := range 5000 {
		s.offlineSession(fmt.Sprint("device", i), "firmware")
	}
	s.publish("firmware", 1, limits.MiB)
	same(t, "the last device", outcome{Kept: 1}, s.plan(t)["device4999"])
}

func TestValuesAndDeliveriesInFlightAreKeptPastEveryQuotaInBoundedSweeps(t *testing.T) {
	s := scenario{used: limits.GiB}
	s.publish("t", 3000, 128)
	s.publish("t", 30, 100*limits.KiB)
	for _, m := range s.log {
		m.Retain = true
	}
	s.publish("t", 30, 100*limits.KiB)
	device := s.offlineSession("device", "t")
	for _, m := range s.log[3030:] {
		device.Inflight = append(device.Inflight, entry.Inflight{Position: m.Position})
	}
	same(t, "outcome", outcome{Kept: 30, Lost: 3030}, s.plan(t)["device"])
}

func TestUnreadableMessageIsLostToAllWhoMayHaveBeenOwedIt(t *testing.T) {
	var s scenario
	s.publish("t", 3, 128)
	s.log[1] = nil
	s.offlineSession("owed", "t")
	s.offlineSession("other topic", "u")
	s.offlineSession("served", "t").Cursor = 2
	s.offlineSession("later", "t").Subscriptions[0].Start = 2
	s.offlineSession("at QoS 0", "t").Subscriptions[0].QoS = 0
	s.offlineSession("no subscription")
	// A plan that was cut short had kept both others, and not yet counted it.
	again := s.offlineSession("again", "t")
	again.Held, again.CarriedOver = carry.Held{1, 3}, state.CarriedOver{Through: 1, Count: 2, Size: limits.MiB}
	same(t, "outcomes", map[string]outcome{
		"owed": {2, 1}, "other topic": {0, 1}, "served": {1, 0}, "later": {1, 0}, "again": {0, 1},
	}, s.plan(t))
}

// overQuota has offline sessions that are past their quota, with filters that overlap.
func overQuota(sessions, messages int) *scenario {
	s := &scenario{used: limits.GiB}
	for i := range sessions {
		own := fmt.Sprint("command/", i)
		s.offlineSession(fmt.Sprint("device", i), "flood/#", "flood/a", own).Subscriptions[0].NoLocal = true
		s.publish(own, 1, 128)
	}
	s.shareOutUsed()
	s.publish("flood/a", messages/2, 128)
	s.publish("flood/b", messages/2, 128)
	return s
}

func discard(entry.Command) error { return nil }

func TestOfflineSessionPastItsQuotaCostsTheSameHoweverMuchItLoses(t *testing.T) {
	allocated := func(s *scenario) uint64 {
		var before, after runtime.MemStats
		p := s.read(t, discard)
		runtime.ReadMemStats(&before)
		s.planSessions(t, p)
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	flood := overQuota(2000, 50_000)
	if few, many := allocated(overQuota(2000, 50)), allocated(flood); many > 2*few {
		t.Errorf("planning takes %d bytes for 50 messages and %d for 50,000", few, many)
	}
	same(t, "outcome", outcome{Lost: 50_001}, flood.plan(t)["device1999"])
}

func BenchmarkSettleFloodedOfflineSessions(b *testing.B) {
	for _, messages := range []int{200, 200_000} {
		b.Run(fmt.Sprint(messages, " messages"), func(b *testing.B) {
			s := overQuota(5000, messages)
			p := s.read(b, discard)
			for b.Loop() {
				s.planSessions(b, p)
			}
		})
	}
}
