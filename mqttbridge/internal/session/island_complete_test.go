package session_test

import (
	"maps"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/store"
)

// owed finds the subscription that m is owed to, and the QoS that it is owed at.
func (d *islandChecker) owed(m *state.Message) (_ subscriptionStart, _ ident.QoS, ok bool) {
	for pattern, sub := range d.subs {
		if topic.Match(pattern, m.Topic) {
			elsewhere := m.Stamp.Origin == majority.Incarnation
			return sub, min(m.QoS, islandFilters[pattern]), m.Position > sub.from && (elsewhere || m.Stamp.Version > sub.version)
		}
	}
	return subscriptionStart{}, 0, false
}

func (d *islandChecker) arrival(m *state.Message) int {
	if f := d.messages[m.Stamp.Version]; f != nil {
		return f.arrived
	}
	return 0
}

// checkComplete is for when all has settled.
func (d *islandChecker) checkComplete(cluster *store.Store, device *device) {
	type publisher struct{ elsewhere, atQoS2 bool }
	last := map[publisher]int{}
	for _, m := range d.logged {
		_, qos, owed := d.owed(m)
		by, arrived := publisher{m.Stamp.Origin == majority.Incarnation, m.QoS == 2}, d.arrival(m)
		switch {
		case !owed:
		case arrived == 0 && (qos > 0 || !m.Retain && m.Stamp.Version > device.link.epoch.Version):
			d.t.Fatalf("version %d at position %d never arrived", m.Stamp.Version, m.Position)
		case arrived == 0, m.QoS == 2 && !m.AwaitsQuorum:
		case arrived < last[by] && !d.loose:
			d.t.Fatalf("version %d at position %d arrived ahead of its publisher's last", m.Stamp.Version, m.Position)
		default:
			last[by] = arrived
		}
	}
	for _, name := range []string{"zero/a", "zero/b"} {
		value, _, err := cluster.Value(name)
		if err != nil || d.scanned["zero/#"] && d.values[name] != value.Stamp.Version {
			d.t.Fatalf("the last value heard of %s has version %d, and the record %d (%v)", name, d.values[name], value.Stamp.Version, err)
		}
	}
	if len(device.received) > 0 {
		d.t.Fatalf("the client still holds %v", device.received)
	}
	for _, t := range d.tokens {
		d.checkToken(cluster, t)
	}
}

// checkToken demands that a resume brings all that had not arrived before the token.
func (d *islandChecker) checkToken(cluster *store.Store, t givenToken) {
	if t.ServedByIsland.Site != 0 {
		d.paths["token of an island"]++
	}
	scan, err := replay.Begin(&entry.Replay{Start: entry.FromToken, Token: t.Token}, cluster.Head(), entry.CutPoint{})
	brought := map[ident.Position]bool{}
	for err == nil && scan.Pending {
		var page state.ReplayPage
		page, err = cluster.Replay(slices.Sorted(maps.Keys(islandFilters)), scan, false)
		for _, item := range page.Items {
			brought[item.Message.Position] = true
		}
		scan = page.Next
	}
	if err != nil {
		d.t.Fatalf("resume from %+v: %v", t.Token, err)
	}
	for _, m := range d.logged {
		sub, qos, owed := d.owed(m)
		if owed && qos > 0 && sub.granted < t.at && d.arrival(m) > t.at && !brought[m.Position] {
			d.t.Fatalf("a resume from %+v leaves out version %d at position %d", t.Token, m.Stamp.Version, m.Position)
		}
	}
}
