// Package lanes decides which member holds each lane of a shared group. It does no I/O. Start with Balance.
//
// A lane is free, held, or held with a deadline, which asks its holder to hand it over. It becomes free when the holder
// releases it, the deadline passes or the holder's connection ends. Only a free lane goes to its next holder, under a
// new grant, so a lane never has two holders.
//
// The caller must call Balance at the end of each commit that freed a lane or changed who should have one. It may call
// Revoke only there, or when the holder's connection ends. A holder then hears that it has lost a lane at the right place
// among the log's messages.
package lanes

import (
	"cmp"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
)

// Reset empties the backlog, so that it starts after start, and frees every lane.
func Reset(g *state.Group, start ident.Position) {
	for i := range g.Lanes {
		g.Lanes[i] = state.Lane{Number: ident.Lane(i), Cursor: start}
	}
}

// Free takes a lane from a holder that has reported how far it got.
func Free(lane *state.Lane) { lane.Holder, lane.Grant, lane.Deadline = ident.Epoch{}, 0, 0 }

// Revoke takes a lane from a holder that may have sent more than it has reported. The next holder sends those messages
// again at QoS 1, but must not at QoS 0.
func Revoke(lane *state.Lane, head ident.Position) {
	Free(lane)
	lane.QoS0After = head
}

// IsGranted reports whether progress comes from the lane's holder, under the lane's current grant.
func IsGranted(g *state.Group, holder ident.Epoch, progress entry.LaneProgress) bool {
	lane := &g.Lanes[progress.Lane]
	return lane.Holder == holder && lane.Grant == progress.Grant
}

// Report stores a holder's progress in the lanes that are granted to it, and reports whether it released any.
func Report(g *state.Group, holder ident.Epoch, report entry.GroupProgress, now ident.RunTime) (freed bool) {
	for _, progress := range report.Lanes {
		if !IsGranted(g, holder, progress) {
			continue
		}
		lane := &g.Lanes[progress.Lane]
		lane.Cursor, lane.Pending = progress.Cursor, progress.Pending
		if progress.Released {
			Free(lane)
			freed = true
		}
	}
	// A holder that is slow but makes progress gets more time.
	for i := 0; (freed || report.Draining) && i < len(g.Lanes); i++ {
		if lane := &g.Lanes[i]; lane.Holder == holder && lane.Deadline != 0 {
			lane.Deadline = now + ruleset.HandoverMillis
		}
	}
	return freed
}

// Balance moves the group towards an even share of lanes for each member that can work. It grants free lanes, asks
// holders to hand over others, and calls changed for the holder of each such lane.
func Balance(g *state.Group, members []state.Member, head state.Head, changed func(ident.Epoch)) {
	assign(g, members)
	for i := range g.Lanes {
		switch lane := &g.Lanes[i]; {
		case lane.Holder == lane.Assignee || lane.Deadline != 0:
		case lane.Holder.IsZero():
			lane.Holder, lane.Grant = lane.Assignee, ident.Grant(head.Index)
			changed(lane.Holder)
		default:
			lane.Deadline = head.RunTime() + ruleset.HandoverMillis
			changed(lane.Holder)
		}
	}
}

// assign sets each lane's Assignee, and changes as few as it can. It does not give a member the free lanes first. Lanes
// without work are handed over soonest, so a member that was given only those would have nothing to do.
func assign(g *state.Group, members []state.Member) {
	// surplus is how many lanes each member has beyond its share.
	surplus := map[ident.Epoch]int{}
	for i := range g.Lanes {
		surplus[g.Lanes[i].Assignee]++
	}
	workers, working := eligible(members)
	g.MemberForEveryLane = working && len(workers) >= ruleset.Lanes
	// If the lanes do not divide evenly, the members that have most keep the extra ones, so that fewest move.
	slices.SortStableFunc(workers, func(a, b ident.Epoch) int { return cmp.Compare(surplus[b], surplus[a]) })
	for i, worker := range workers {
		surplus[worker] -= (ruleset.Lanes + len(workers) - 1 - i) / len(workers)
	}
	for i := range g.Lanes {
		lane := &g.Lanes[i]
		if surplus[lane.Assignee] <= 0 {
			continue
		}
		surplus[lane.Assignee]--
		for len(workers) > 0 && surplus[workers[0]] >= 0 {
			workers = workers[1:]
		}
		lane.Assignee = ident.Epoch{}
		if len(workers) > 0 {
			lane.Assignee = workers[0]
			surplus[lane.Assignee]++
		}
	}
}

// eligible lists the members that should have lanes, and reports whether they are working ones. Stalled members keep
// their lanes if there is nobody else: they may only be slow, and moving their work would repeat it.
func eligible(members []state.Member) (_ []ident.Epoch, areWorking bool) {
	var working, stalled []ident.Epoch
	for _, m := range members {
		switch {
		case m.Leaving:
		case m.Stalled:
			stalled = append(stalled, m.Epoch)
		default:
			working = append(working, m.Epoch)
		}
	}
	if len(working) == 0 {
		return stalled, false
	}
	return working, true
}
