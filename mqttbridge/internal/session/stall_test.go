package session_test

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// scripted runs one case, in which every choice is the plainest.
func scripted(t *testing.T, script func(groupModel)) {
	t.Helper()
	rapid.MakeFuzz(func(t *rapid.T) { script(newGroupModel(t, pathCounts{}, false)) })(t, make([]byte, limits.MiB))
}

// member connects a persistent device and subscribes it to the first group.
func (w groupModel) member(window int, qos ident.QoS) *link {
	l := w.connect(w.newDevice(entry.Never), window)
	w.subscribe(l, 0, qos, false)
	w.settle()
	return l
}

func (w groupModel) flood(name string, qos ident.QoS, n int) {
	w.commit(w.publishes(slices.Repeat([]entry.Publish{{Topic: name, QoS: qos}}, n)...))
}

// stall lets just enough time pass for a silent member to count as stalled.
func (w groupModel) stall() {
	for range 6 {
		w.settle()
		w.second()
	}
	w.settle()
}

func TestStuckMemberTakesLittleAndHandsOverBeforeTheDeadline(t *testing.T) {
	for _, window := range []int{1, limits.Window} {
		scripted(t, func(w groupModel) {
			stuck := w.member(window, 1)
			stuck.device.stuck = true
			w.flood("t/a", 1, limits.GroupWindow+1)
			w.settle()
			w.member(limits.Window, 1)
			if w.stall(); len(stuck.wire) != min(window, limits.GroupWindow) {
				t.Fatalf("took %d messages with a window of %d", len(stuck.wire), window)
			}
			if _, position := w.undelivered(); position != 0 {
				t.Fatalf("position %d is still held back", position)
			}
		})
	}
}

// releaseLate has a member's release, with bindings in it, wait until past the deadline.
// meanwhile runs before the deadline, with the member that was to get the lanes.
func (w groupModel) releaseLate(meanwhile func(other *link)) *link {
	late, other := w.member(limits.Window, 2), w.connect(w.newDevice(entry.Never), limits.Window)
	late.device.stuck = true
	w.flood("t/a", 2, 1)
	w.stall()
	w.flood("t/a", 2, 4)
	late.takeInput()
	for range 8 {
		late.step()
	}
	w.subscribe(other, 0, 2, false)
	w.commitAll()
	late.fill(plenty)

	late.cutOff = true
	meanwhile(other)
	w.commitAll()
	w.now += ruleset.HandoverMillis
	w.second()
	return late
}

// The member leaves before it has heard that its release was refused.
func TestLateReleaseBindsNothing(t *testing.T) {
	scripted(t, func(w groupModel) {
		late := w.releaseLate(func(*link) {})
		late.finish()
		late.cutOff = false
		w.settle()
		w.connect(late.device, limits.Window)
		w.drain()
		w.reached.require(t, "binding under a stale grant")
	})
}

func TestLateReleaseDoesNotCountForALaneThatCameBack(t *testing.T) {
	scripted(t, func(w groupModel) {
		late := w.releaseLate((*link).finish)
		late.cutOff, late.device.stuck = false, false
		w.commitAll()
		w.drain()
		w.reached.require(t, "binding under a stale grant", "recall")
	})
}

func TestSteadyHandOverOutlastsTheDeadlineAndRepeatsNothing(t *testing.T) {
	scripted(t, func(w groupModel) {
		w.graceful = true
		slow := w.member(limits.Window, 1)
		slow.device.stuck = true
		w.flood("t/a", 1, 16)
		w.settle()
		w.member(limits.Window, 1)
		for len(slow.wire) > 0 {
			w.second()
			w.second()
			slow.read(1)
			slow.hear(1)
			w.settle()
		}
		w.drain()
	})
}

// Each member takes longer over a message than it takes to count as stalled, and
// some longer than the deadline. The work must still end, and not be done over and over.
func TestSlowMembersFinish(t *testing.T) {
	t.Parallel()
	const messages = 12
	reached := pathCounts{}
	rapid.Check(t, func(t *rapid.T) {
		w := newGroupModel(t, reached, false)
		paces := rapid.SliceOfN(rapid.IntRange(7, 40), 2, 4).Draw(t, "seconds per packet")
		arrival := rapid.IntRange(0, 60).Draw(t, "the last one joins")
		join := func() { w.member(anyWindow.Draw(t, "window"), max(1, anyQoS.Draw(t, "qos"))).device.stuck = true }
		for range paces[1:] {
			join()
		}
		w.flood("t/a", max(1, anyQoS.Draw(t, "qos")), messages)
		backlog := w.backlogs[0].messages
		// Enough for the slowest to do all the work alone, twice, at two packets each.
		patience := arrival + 4*messages*slices.Max(paces)
		for seconds, busy := 0, true; busy || seconds <= arrival; seconds++ {
			if seconds == arrival {
				join()
			} else if seconds > patience {
				t.Fatalf("still busy after %d s", seconds)
			}
			w.settle()
			busy = slices.ContainsFunc(backlog, func(d *groupMessage) bool { return d.arrivals == 0 })
			for i, d := range w.devices {
				if l := d.link; len(l.wire) > 0 {
					if busy = true; (seconds+1)%paces[i] == 0 {
						l.read(1)
						l.hear(1)
					}
				}
			}
			w.second()
		}
		arrivals := 0
		for _, d := range backlog {
			arrivals += d.arrivals
		}
		if arrivals > 2*messages*len(paces) {
			t.Fatalf("%d messages arrived %d times at %d members", messages, arrivals, len(paces))
		}
	})
	reached.require(t, "stalled hand-over", "deadline")
}

// The store takes a member for a working one when it joins a group.
func TestStalledMemberHoardsNothingOfAGroupThatItJoins(t *testing.T) {
	for _, c := range []struct {
		group         int
		commitBetween bool
	}{{0, false}, {0, true}, {1, false}} {
		scripted(t, func(w groupModel) {
			stuck := w.member(1, 1)
			stuck.device.stuck = true
			w.flood("t/b", 1, 1)
			w.subscribe(w.member(limits.Window, 1), 1, 1, false)
			w.stall()

			stuck.append(&entry.Unsubscribe{Patterns: []string{groups[c.group]}})
			if c.commitBetween {
				w.settle()
			}
			w.subscribe(stuck, c.group, 1, false)
			w.settle()
			w.flood("t/a", 1, 8)
			w.drain()
		})
	}
}

func TestMemberThatWorksOffOneOrderedTopicKeepsItPastTheDeadline(t *testing.T) {
	scripted(t, func(w groupModel) {
		w.graceful = true
		slow := w.connect(w.newDevice(entry.Never), limits.Window)
		w.subscribe(slow, 0, 1, true)
		w.settle()
		slow.device.stuck = true
		w.flood("t/a", 1, 16)
		w.settle()
		w.member(limits.Window, 1)
		slow.append(&entry.Unsubscribe{Patterns: []string{groups[0]}})
		for w.settle(); len(slow.wire) > 0; w.settle() {
			w.second()
			w.second()
			slow.read(1)
			slow.hear(1)
		}
		w.drain()
	})
}

func TestMemberIsStalledOnlyInTheGroupThatItPassesOver(t *testing.T) {
	const stuck, working, queued, idle = "$share/stuck/t", "$share/working/t", "$share/queued/t", "$share/idle/t"
	s := session.New(session.Connection{Window: limits.Window}, state.Session{}, nil)
	var all state.Group
	for i := range all.Lanes {
		all.Lanes[i].Number = ident.Lane(i)
	}
	for _, pattern := range []string{stuck, working, queued, idle} {
		s.Handle(state.SessionEvent{Change: state.Subscribed{Subscriptions: []state.Subscription{{Filter: entry.Filter{Pattern: pattern, QoS: 1}}}}})
		s.Handle(state.SessionEvent{Change: state.Granted{Pattern: pattern, Lanes: all.Lanes[:], Gained: true}})
	}
	deliver := func(pattern string, p ident.Position) ident.PacketID {
		m := &state.Message{Publish: entry.Publish{Topic: "t", QoS: 1}, Position: p}
		s.FeedLive(pattern, state.LivePage{LogPage: state.LogPage{Messages: []*state.Message{m}, Through: p}})
		return expect(t, s, session.Publish).ID
	}
	deliver(stuck, 1)
	var ids []ident.PacketID
	for p := range ident.Position(6) {
		ids = append(ids, deliver(working, p+1))
	}
	deliver(queued, 1)
	for _, id := range ids {
		s.Acknowledge(session.Ack{Kind: session.Puback, ID: id})
		s.Tick(false)
	}
	stalled := map[string]bool{}
	for _, point := range s.Progress().Groups {
		stalled[point.Pattern] = point.Stalled
	}
	if want := map[string]bool{stuck: true, working: false, queued: false}; !maps.Equal(stalled, want) {
		t.Errorf("the progress names these groups, stalled or not: %v, want %v", stalled, want)
	}
}
