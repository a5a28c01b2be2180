package history

import (
	"fmt"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
)

const s = time.Second

// The clean history's publishers, subscribers and lives, by index.
const (
	plain, exact, writer                 = 0, 1, 2
	atQoS1, atQoS2, memberA, memberB     = 0, 1, 2, 3
	died, left, unanswered, leftInTheCut = 0, 1, 2, 3
)

func id(sender string, n, connection int32) ID { return ID{Sender: sender, N: n, Copy: connection} }

func version(n int) string { return fmt.Sprintf("%02d", n) }

// clean is a short history that keeps every promise. n2 is cut off from 10 s to 20 s, and wiped at 30 s.
func clean(local bool) *History {
	h := &History{
		Local: local, Length: s, Nodes: []string{"n1", "n2"},
		Faults: []Fault{
			{Kind: "partition", Nodes: []string{"n2"}, Began: 10 * s, Ended: 18 * s, Recovered: 20 * s},
			{Kind: "wipe", Nodes: []string{"n2"}, Began: 30 * s, Ended: 31 * s, Recovered: 35 * s, Wiped: true},
		},
		Publishers: []*Publisher{
			// Its message 1 had no answer on the first connection, and is logged twice.
			{Name: "plain", Sent: 4, Acks: []Ack{
				{ID: id("plain", 0, 1), Node: "n1", Connected: s, At: 2 * s},
				{ID: id("plain", 1, 2), Node: "n2", Connected: 3 * s, At: 4 * s},
				{ID: id("plain", 2, 2), Node: "n2", Connected: 3 * s, At: 5 * s},
			}},
			{Name: "exact", Once: true, Sent: 3, Acks: []Ack{
				{ID: id("exact", 0, 0), Node: "n1", Connected: s, At: 2 * s},
				{ID: id("exact", 1, 0), Node: "n2", Connected: 3 * s, At: 4 * s},
			}},
			{Name: "writer", Sent: 3, Acks: []Ack{{ID: id("writer", 0, 1), Node: "n1", Connected: s, At: 2 * s}}},
		},
		Subscribers: []*Subscriber{
			{Name: "qos1", Prefix: "data/"}, {Name: "qos2", Prefix: "data/"},
			{Name: "a", Prefix: "data/", Group: "group"}, {Name: "b", Prefix: "data/", Group: "group"},
		},
		Log: []Entry{
			{ID: id("plain", 0, 1)}, {ID: id("plain", 1, 1)}, {ID: id("plain", 1, 2)}, {ID: id("plain", 2, 2)},
			{ID: id("exact", 0, 0)}, {ID: id("exact", 1, 0)},
			{ID: id("writer", 0, 1), Topic: "record/0", Version: version(10), Retained: true},
			{ID: id("writer", 1, 1), Topic: "record/0", Version: version(30), Retained: true},
			{ID: id("writer", 2, 1), Topic: "record/0", Version: version(20), Late: true},
		},
		WillConnections: []WillConnection{
			{Will: id("device", died, 0), Node: "n2", Accepted: true, Began: 11 * s, Ended: 12 * s},
			{Will: id("device", left, 0), Node: "n2", Accepted: true, Disconnected: true, Began: s, Ended: 2 * s, Confirmed: 3 * s},
			{Will: id("device", unanswered, 0), Node: "n1", Began: s, Ended: 2 * s},
			{Will: id("device", leftInTheCut, 0), Node: "n2", Accepted: true, Disconnected: true, Began: 9 * s, Ended: 12 * s, Confirmed: 21 * s},
		},
		Wills:   []ID{id("device", died, 0)},
		Digests: []Digest{{Node: "n1", Index: 5, Hash: "a"}, {Node: "n2", Index: 6, Hash: "b"}},
	}
	for i := range h.Log[:6] {
		h.Log[i].Topic, h.Log[i].Version = "data/t", version(i)
	}
	deliverAll(h)
	for _, node := range h.Nodes {
		first, newest := reading(h, node, 6), reading(h, node, 7)
		final := newest
		final.Run, final.Final = 0, true
		h.Readings = append(h.Readings, Reading{Node: node, Run: 1, Topic: "record/0"}, first, newest, final)
		h.Digests = append(h.Digests, Digest{Node: node, Index: 9, Hash: "c", Final: true})
	}
	return h
}

func reading(h *History, node string, entry int) Reading {
	e := h.Log[entry]
	return Reading{Node: node, Run: 1, Topic: e.Topic, Version: e.Version, Value: e.ID, At: 25 * s}
}

// deliverAll gives the subscribers just what the log has, so that a fault in that stays the only one.
func deliverAll(h *History) {
	for _, sub := range h.Subscribers {
		sub.Deliveries = nil
	}
	for i, e := range h.Log {
		if e.Topic != "data/t" || slices.ContainsFunc(h.Log[:i], func(other Entry) bool { return other.ID == e.ID }) {
			continue
		}
		qos := ident.QoS(1)
		if e.ID.Sender == "exact" {
			qos = 2
		}
		deliver(h, atQoS1, e.ID, 1, 1)
		deliver(h, atQoS2, e.ID, 1, qos)
		deliver(h, memberA+i%2, e.ID, 1, qos)
	}
}

func deliver(h *History, to int, what ID, connection int32, qos ident.QoS) {
	sub := h.Subscribers[to]
	sub.Deliveries = append(sub.Deliveries, Delivery{ID: what, Connection: connection, QoS: qos, At: 25 * s})
}

// relog makes these entries, by index, the log of the publishers' data.
func relog(h *History, order ...int) {
	var log []Entry
	for i, old := range order {
		log = append(log, Entry{ID: h.Log[old].ID, Topic: "data/t", Version: version(i)})
	}
	h.Log = append(log, h.Log[6:]...)
	deliverAll(h)
}

func swap[T any](items []T, i, j int) { items[i], items[j] = items[j], items[i] }
