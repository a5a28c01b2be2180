package simulation

import (
	"bytes"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/state"
)

// record is a topic's messages in version order.
type record []*state.Message

// value is what applying them in that order leaves.
func (r record) value() (value state.Value) {
	for _, m := range r {
		if m.Retain {
			value = state.Value{Ref: m.Ref(), Deleted: len(m.Payload) == 0}
		}
	}
	return value
}

// record sorts a message in, and checks what apply has decided about it.
func (a *audit) record(m *state.Message) {
	r := a.records[m.Topic]
	i, _ := slices.BinarySearchFunc(r, m, func(x, y *state.Message) int { return x.Ref().Compare(y.Ref()) })
	r = slices.Insert(r, i, m)
	a.records[m.Topic] = r
	value := r.value()
	late, superseded := i < len(r)-1, m.Retain && value.Position != m.Position
	if m.Late != late || m.Superseded != superseded {
		a.fail("a record never goes back: position %d is logged as late %t, superseded %t; by version it is late %t, superseded %t",
			m.Position, m.Late, m.Superseded, late, superseded)
	}
	a.sawIf(late, lateLogged)
	a.sawIf(superseded, lateValueLost)
	a.sawIf(late && m.Retain && !superseded, lateValueWon)
	a.sawIf(superseded && value.Deleted && len(m.Payload) > 0, tombstoneHeld)
}

// checkValue needs a node that has applied all that the audit has seen.
func (a *audit) checkValue(n *node, topic string) {
	got, _, err := n.store.Value(topic)
	a.must(err)
	if want := a.records[topic].value(); got != want {
		a.fail("a record never goes back: %s has %+v as the value of %s; in version order it is %+v", n.name, got, topic, want)
	}
}

func (a *audit) checkHistory(n *node, topic string) {
	scan, err := replay.Begin(&entry.Replay{RequestHash: 1}, n.store.Head(), entry.CutPoint{})
	a.must(err)
	var got record
	for scan.Pending {
		page, err := n.store.Replay([]string{topic}, scan, false)
		a.must(err)
		for _, item := range page.Items {
			got = append(got, item.Message)
		}
		scan = page.Next
	}
	if !slices.EqualFunc(got, a.records[topic], sameMessage) {
		a.fail("the history of %s on %s is not its messages in version order", topic, n.name)
	}
}

func sameMessage(a, b *state.Message) bool {
	return a.Ref() == b.Ref() && a.Topic == b.Topic && a.Late == b.Late &&
		bytes.Equal(a.Properties, b.Properties) && bytes.Equal(a.Payload, b.Payload)
}
