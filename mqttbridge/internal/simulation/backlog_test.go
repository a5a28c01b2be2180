package simulation

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// backlog is what a device's own subscription, or a shared group, has yet to receive.
type backlog struct {
	owner       string
	filter      string
	subscribers map[*device]bool
	// owed are in position order. values are the retained ones that a subscribe has asked for.
	owed, values []ident.Position
	// matched has all that it may receive, and exactly those that have come at QoS 2.
	matched, exactly map[ident.Position]bool
	// holdings are the lanes that each member of a group was last granted.
	holdings map[*conn][]state.Lane
}

func (a *audit) backlogOf(d *device, filter entry.Filter) *backlog {
	owner, pattern := d.name, filter.Pattern
	if inner, shared := topic.Shared(pattern); shared {
		owner, pattern = pattern, inner
	}
	if i := slices.IndexFunc(a.backlogs, func(d *backlog) bool { return d.owner == owner }); i >= 0 {
		return a.backlogs[i]
	}
	a.backlogs = append(a.backlogs, &backlog{
		owner: owner, filter: pattern, holdings: map[*conn][]state.Lane{},
		subscribers: map[*device]bool{}, matched: map[ident.Position]bool{}, exactly: map[ident.Position]bool{},
	})
	return a.backlogs[len(a.backlogs)-1]
}

func (a *audit) subscribed(c *conn, filter entry.Filter) {
	d := a.backlogOf(c.device, filter)
	if d.subscribers[c.device] = true; filter.ID == groupID {
		return
	}
	d.values = nil
	for name, r := range a.records {
		if value := r.value(); value.Exists() && topic.Match(d.filter, name) && a.log[value.Position-1].QoS > 0 {
			d.values = append(d.values, value.Position)
		}
	}
	slices.Sort(d.values)
}

// unsubscribed forgives what is owed, once nobody is left to get it.
func (a *audit) unsubscribed(c *conn, pattern string) {
	d := a.backlogOf(c.device, entry.Filter{Pattern: pattern})
	if delete(d.subscribers, c.device); len(d.subscribers) == 0 {
		d.owed, d.values = nil, nil
		clear(d.holdings)
	}
}

// granted checks that a member keeps each grant until it has been asked to stop. A release
// under an old grant, if it counted, would end the new one unasked.
func (a *audit) granted(c *conn, granted state.Granted) {
	d := a.backlogOf(c.device, entry.Filter{Pattern: granted.Pattern})
	var grants [ruleset.Lanes]ident.Grant
	for _, lane := range granted.Lanes {
		grants[lane.Number] = lane.Grant
	}
	for _, lane := range d.holdings[c] {
		if lane.Deadline == 0 && grants[lane.Number] != lane.Grant {
			a.fail("an old grant is ignored: %s loses lane %d, and was not asked for it", c, lane.Number)
		}
	}
	d.holdings[c] = granted.Lanes
}

func (d *backlog) owe(m *state.Message) {
	if len(d.subscribers) == 0 || !topic.Match(d.filter, m.Topic) {
		return
	}
	if d.matched[m.Position] = true; m.QoS > 0 {
		d.owed = append(d.owed, m.Position)
	}
}

// received is a delivery as the device's application sees it.
func (a *audit) received(to *device, p session.Delivery) {
	filter := to.filters[slices.IndexFunc(to.filters, func(f entry.Filter) bool { return f.ID == p.Subscriptions[0] })]
	d, at := a.backlogOf(to, filter), p.Message.Position
	switch m := a.log[at-1]; {
	case !sameMessage(m, p.Message) || p.QoS != min(m.QoS, filter.QoS):
		a.fail("%s gets something else than was logged at position %d", to.name, at)
	case p.Retain:
		a.saw(valueSent)
		d.values = slices.DeleteFunc(d.values, func(value ident.Position) bool { return value == at })
		return
	case !d.matched[at]:
		a.fail("%s gets position %d, which %s has not subscribed to", to.name, at, d.owner)
	case p.QoS == 2 && d.exactly[at]:
		a.fail("exactly once: %s gets position %d at QoS 2 again", d.owner, at)
	}
	d.exactly[at] = d.exactly[at] || p.QoS == 2
	i, shared := slices.Index(d.owed, at), filter.ID == groupID
	a.sawIf(shared && p.QoS == 1 && i < 0, groupRepeat)
	a.sawIf(shared && p.QoS == 2, groupQoS2)
	if i < 0 {
		return
	}
	for _, earlier := range d.owed[:i] {
		if !shared || filter.Ordered && a.log[earlier-1].Topic == p.Message.Topic {
			a.fail("a subscriber's order: %s gets position %d before %d", d.owner, at, earlier)
		}
	}
	take(&d.owed, i)
}
