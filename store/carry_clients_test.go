package store_test

import (
	"slices"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

var (
	carryTopics = []string{"t/a", "t/b", "u"}
	carryGroups = []string{"$share/g/t/+", "$share/g/u"}
	// They overlap, and each keeps its options, which say what was owed in the past too.
	carryFilters = []entry.Filter{
		{Pattern: "#", QoS: 1, NoLocal: true}, {Pattern: carryGroups[0], QoS: 1}, {Pattern: "t/+", QoS: 2, SkipLate: true},
		{Pattern: "t/a", QoS: 1}, {Pattern: carryGroups[1], QoS: 1, Ordered: true}, {Pattern: "u"},
	}
	fillsQuota = make([]byte, leastQuota)
)

func (w *replicaPair) draw(sides int, label string) int {
	return rapid.IntRange(0, sides-1).Draw(w.t, label)
}

func (w *replicaPair) ship(client string, epoch ident.Epoch, ops ...entry.Op) {
	var entries []entry.Entry
	for _, op := range ops {
		entries = append(entries, entry.Entry{Version: w.stamp(), Client: client, Epoch: epoch, Op: op})
	}
	w.commit(batch(a1, w.steady.Origin(a1.Incarnation).AppliedThrough+1, entries...))
}

func (w *replicaPair) stamp() ident.Version {
	w.version = max(w.version, w.steady.Head().Version) + 2
	return w.version
}

// act does one thing that clients do.
func (w *replicaPair) act() {
	client := randomClients[w.draw(len(randomClients), "client")]
	session := w.steady.session(client)
	switch choice := w.draw(10, "act"); {
	case choice%3 == 0:
		w.publish(client)
	case !session.Connected || choice == 8:
		op := &entry.Connect{Previous: session.Epoch, Clean: w.draw(8, "clean") == 5, Expiry: entry.Never}
		if w.draw(2, "will") == 1 {
			op.Will, op.WillDelay = &entry.Publish{Topic: "u", QoS: 1, Retain: true, Payload: []byte("will")}, 20
		}
		w.ship(client, ident.Epoch{Version: w.stamp()}, op)
		fallthrough
	case choice == 5:
		filter := carryFilters[w.draw(len(carryFilters), "filter")]
		w.ship(client, w.steady.session(client).Epoch, &entry.Subscribe{Filters: []entry.Filter{filter}})
	case choice == 7:
		w.ship(client, session.Epoch, &entry.Disconnect{Expiry: []entry.Expiry{entry.Never, 30}[w.draw(2, "expiry")]})
	default:
		progress := w.serveSession(client, session)
		for _, pattern := range carryGroups {
			if w.models[pattern] != nil {
				progress.Groups = append(progress.Groups, w.serveLanes(pattern, session.Epoch))
			}
		}
		w.ship(client, session.Epoch, progress)
	}
}

// publish stamps some messages as low as a member that is behind still may.
func (w *replicaPair) publish(client string) {
	var entries []entry.Entry
	for range 1 + w.draw(5, "messages") {
		p := &entry.Publish{Topic: carryTopics[w.draw(len(carryTopics), "topic")], QoS: 1}
		if size := w.draw(16, "payload"); size == 5 {
			p.Payload = fillsQuota
		} else if size%4 != 2 {
			p.Payload = []byte("small")
		}
		if p.Retain = len(p.Payload) == 0 || w.draw(2, "retain") == 1; w.draw(6, "fleeting") == 4 {
			p.QoS, p.Expires, p.Expiry = 0, true, 7
		}
		e := entry.Entry{Version: w.stamp(), Client: client, Op: p}
		if w.draw(4, "late") == 2 {
			e.Version = w.shipped + 1
		}
		entries = append(entries, e)
	}
	w.commit(batch(b1, w.steady.Origin(b1.Incarnation).AppliedThrough+1, entries...))
}

func (w *replicaPair) serve(name string) (*owedModel, []*state.Message) {
	l, r := w.models[name], w.steady.Retention()
	l.raced = l.raced || r.Trimmed != r.Floor
	ahead := l.ahead(w.steady, l.stored(w.steady))
	return l, ahead[:min(len(ahead), w.draw(4, "served"))]
}

func (w *replicaPair) serveSession(client string, session state.Session) *entry.Progress {
	l, served := w.serve(client)
	p := &entry.Progress{Cursor: session.Cursor}
	p.Inflight = slices.DeleteFunc(session.Inflight, func(entry.Inflight) bool { return w.draw(2, "acknowledged") == 1 })
	send := func(position ident.Position) {
		p.Inflight = append(p.Inflight, entry.Inflight{ID: ident.PacketID(position), Position: position})
	}
	for _, m := range served {
		if p.Cursor, l.sent[m.Position] = m.Position, true; w.draw(2, "in flight") == 1 {
			send(m.Position)
		}
	}
	// Scans send what is not owed: a value, or the oldest message that the log has.
	if value := w.steady.record(carryTopics[w.draw(len(carryTopics), "scanned")]).Value; value.Exists() && w.draw(3, "value") == 1 {
		send(value.Position)
		l.raced = l.raced || value.Position > p.Cursor && value.Position <= w.steady.Retention().Trimmed.Position // it may have been lost
	}
	if r := w.steady.Retention(); r.Trimmed != r.Tail && w.draw(3, "replay") == 1 {
		send(r.Trimmed.Position + 1)
	}
	return p
}

func (w *replicaPair) serveLanes(pattern string, holder ident.Epoch) entry.GroupProgress {
	l, served := w.serve(pattern)
	g, point := stored(w.steady, schema.GetGroup, pattern), entry.GroupProgress{Pattern: pattern}
	for _, m := range served {
		if lane := &g.Lanes[g.Routing.Lane(m)]; lane.Holder == holder {
			lane.Cursor, lane.Pending, l.sent[m.Position] = m.Position, append(lane.Pending, m.Position), true
		}
	}
	for _, lane := range &g.Lanes {
		if lane.Holder == holder && len(lane.Pending) > 0 {
			pending := slices.DeleteFunc(lane.Pending, func(ident.Position) bool { return w.draw(2, "acknowledged") == 1 })
			point.Lanes = append(point.Lanes, entry.LaneProgress{Lane: lane.Number, Grant: lane.Grant, Cursor: lane.Cursor, Pending: pending})
		}
	}
	return point
}
