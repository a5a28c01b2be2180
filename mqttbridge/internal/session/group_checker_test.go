package session_test

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// groupMessage is one message that a group is owed.
type groupMessage struct {
	*state.Message
	ordered bool
	// excused means that no promise covers it any longer.
	excused bool
	// pending means that it was granted to a member as left over by another.
	pending bool
	// bindings are the connections that began it at QoS 2 and did not take that back.
	bindings []*link
	writers  []*link
	// arrivals counts all that reached an application, and exact those at QoS 2.
	arrivals, exact int
}

func (d *groupMessage) settled(now ident.CommitTime) bool {
	return d.arrivals > 0 || d.excused || expired(d.Message, false, now)
}

// groupBacklog is what one group is owed. A device's own subscription is a group of one.
type groupBacklog struct {
	filter string
	// ordered follows asked at the end of the commit.
	asked, ordered bool
	// subscribers says of each whether it is connected.
	subscribers map[string]bool
	messages    []*groupMessage
}

func (a *groupBacklog) excuse(upTo ident.QoS) {
	for _, d := range a.messages {
		d.excused = d.excused || d.QoS <= upTo
	}
}

func (a *groupBacklog) attended() bool {
	for _, connected := range a.subscribers {
		if connected {
			return true
		}
	}
	return false
}

// groupChecker knows nothing of how lanes work. It checks what members get against the
// promises made for groups, and looks at grants only to count rare paths.
type groupChecker struct {
	nopObserver
	*cluster
	// graceful means that nothing crashes, stalls or loses an answer.
	graceful bool
	// backlogs are by subscription identifier, less one.
	backlogs []*groupBacklog
	patterns []string
	grants   map[holding][]state.Lane
	// progress is what each connection has reported, and is not committed.
	progress map[ident.Epoch][]*entry.Progress
}

type holding struct {
	epoch   ident.Epoch
	pattern string
}

func (g *groupChecker) addBacklog(pattern string) {
	filter, shared := topic.Shared(pattern)
	if !shared {
		filter = pattern
	}
	g.backlogs = append(g.backlogs, &groupBacklog{filter: filter, subscribers: map[string]bool{}})
	g.patterns = append(g.patterns, pattern)
}

func (g *groupChecker) groupMessage(d session.Delivery) (*groupBacklog, *groupMessage) {
	a := g.backlogs[d.Subscriptions[0]-1]
	for _, owed := range slices.Backward(a.messages) {
		if owed.Position == d.Message.Position {
			return a, owed
		}
	}
	g.t.Fatalf("%+v is not owed to %s", seen(d), g.patterns[d.Subscriptions[0]-1])
	return nil, nil
}

func (g *groupChecker) applied(event state.Event) {
	switch e := event.(type) {
	case *state.Message:
		for _, a := range g.backlogs {
			if len(a.subscribers) > 0 && topic.Match(a.filter, e.Topic) {
				a.messages = append(a.messages, &groupMessage{Message: e, ordered: a.ordered})
			}
		}
	case state.SessionEvent:
		g.sessionEvent(e)
	}
	for _, a := range g.backlogs {
		if len(a.subscribers) == 0 {
			a.asked, a.ordered = false, false
			a.excuse(2)
		} else if !a.attended() {
			a.excuse(0)
		}
	}
}

func (g *groupChecker) sessionEvent(e state.SessionEvent) {
	switch change := e.Change.(type) {
	case state.Connected:
		for _, sub := range change.Subscriptions {
			g.backlogs[sub.ID-1].subscribers[e.Client] = true
		}
	case state.Subscribed:
		for _, sub := range change.Subscriptions {
			a := g.backlogs[sub.ID-1]
			a.subscribers[e.Client], a.ordered = true, a.ordered || a.filter == sub.Pattern
			a.asked = a.asked || sub.Ordered
		}
	case state.Unsubscribed:
		delete(g.backlogs[slices.Index(g.patterns, change.Patterns[0])].subscribers, e.Client)
	case state.Ended:
		persistent := g.links[e.Epoch.Version-1].device.expiry != entry.WithConnection
		for _, a := range g.backlogs {
			if !persistent {
				delete(a.subscribers, e.Client)
			} else if a.subscribers[e.Client] {
				a.subscribers[e.Client] = false
			}
			if change.Cause != state.Disconnected {
				a.excuse(0)
			}
		}
	case state.Granted:
		g.granted(holding{e.Epoch, change.Pattern}, change)
	case state.ProgressApplied:
		g.recorded(e.Epoch)
	}
}

func (g *groupChecker) granted(h holding, granted state.Granted) {
	a := g.backlogs[slices.Index(g.patterns, h.pattern)]
	a.ordered = a.asked
	if slices.ContainsFunc(g.grants[h], func(l state.Lane) bool { return l.Deadline != 0 && l.Deadline <= ident.RunTime(g.now) }) {
		a.excuse(0)
	}
	g.grants[h] = granted.Lanes
	for _, lane := range granted.Lanes {
		for i := 0; len(lane.Pending) > 0 && i < len(a.messages); i++ {
			a.messages[i].pending = a.messages[i].pending || slices.Contains(lane.Pending, a.messages[i].Position)
		}
	}
}

func (g *groupChecker) recorded(epoch ident.Epoch) {
	p := g.progress[epoch][0]
	g.progress[epoch] = g.progress[epoch][1:]
	for _, group := range p.Groups {
		held := g.grants[holding{epoch, group.Pattern}]
		for _, point := range group.Lanes {
			if len(point.Bound) > 0 && !slices.ContainsFunc(held, func(l state.Lane) bool { return l.Number == point.Lane && l.Grant == point.Grant }) {
				g.reached["binding under a stale grant"]++
			}
			if group.Stalled && point.Released && len(point.Pending) > 0 {
				g.reached["stalled hand-over"]++
			}
		}
	}
}

func (g *groupChecker) reported(l *link, p *entry.Progress) {
	g.progress[l.epoch] = append(g.progress[l.epoch], p)
}

func (g *groupChecker) begun(l *link, d session.Delivery) {
	if !d.Dup && expired(d.Message, true, g.now) {
		g.t.Fatalf("began %+v, which has expired", seen(d))
	}
	if _, owed := g.groupMessage(d); d.QoS == 2 {
		owed.bindings = append(owed.bindings, l)
	} else if d.QoS == 0 {
		owed.excused = true
	}
}

func (g *groupChecker) recalled(l *link, d session.Delivery) {
	g.reached["recall"]++
	_, owed := g.groupMessage(d)
	owed.bindings = slices.DeleteFunc(owed.bindings, func(other *link) bool { return other == l })
}

// closed excuses the QoS 2 messages that end with a session.
func (g *groupChecker) closed(l *link) {
	for _, d := range l.session.Waiting() {
		if _, owed := g.groupMessage(d); d.QoS == 2 && g.graceful && g.patterns[d.Subscriptions[0]-1][0] == '$' {
			g.reached["give-back"]++
			owed.bindings = slices.DeleteFunc(owed.bindings, func(other *link) bool { return other == l })
		}
	}
	for _, a := range g.backlogs {
		for _, owed := range a.messages {
			owed.excused = owed.excused || !l.conn.Persistent && slices.Contains(owed.bindings, l)
		}
	}
}

func (g *groupChecker) written(l *link, p packet) {
	if p.Message == nil {
		return
	}
	a, owed := g.groupMessage(p)
	if owed.pending && !p.Dup {
		g.reached["redo"]++
	}
	if owed.ordered && !p.Dup && owed.QoS > 0 {
		g.checkOrder(l, a, owed)
	}
	owed.writers = append(owed.writers, l)
}

// checkOrder demands that all before it on its topic has arrived, or is ahead of it
// on the same wire. A QoS 2 message that stays with a member that failed or left
// holds nothing back.
func (g *groupChecker) checkOrder(l *link, a *groupBacklog, next *groupMessage) {
	for _, d := range a.messages[:slices.Index(a.messages, next)] {
		if d.Topic != next.Topic || !d.ordered || d.QoS == 0 {
			continue
		}
		if len(d.writers) > 0 && d.writers[0].device != l.device {
			g.reached["ordered hand-over"]++
		}
		stays := slices.ContainsFunc(d.bindings, func(other *link) bool { return other != l && (other.closed || !g.graceful) })
		if !d.settled(g.now) && !stays && !slices.Contains(d.writers, l) {
			g.t.Fatalf("%s is sent position %d of %s while %d is outstanding", l.device.name, next.Position, d.Topic, d.Position)
		}
	}
}

func (g *groupChecker) arrived(l *link, d session.Delivery) {
	_, owed := g.groupMessage(d)
	if owed.exact > 0 && d.QoS == 2 || owed.arrivals > 0 && (g.graceful || owed.QoS == 0) {
		g.t.Fatalf("%s got %+v, which has arrived before", l.device.name, seen(d))
	}
	if owed.arrivals++; d.QoS == 2 {
		owed.exact++
	}
}

// undelivered finds a message that a working subscriber should have been given. One that
// is bound to a member which is away or stuck is that member's.
func (g *groupChecker) undelivered() (pattern string, position ident.Position) {
	working := func(d *device) bool { return !d.stuck && !d.link.closed }
	for i, a := range g.backlogs {
		if !slices.ContainsFunc(g.devices, func(d *device) bool { return a.subscribers[d.name] && working(d) }) {
			continue
		}
		for _, d := range a.messages {
			if !d.settled(g.now) && !slices.ContainsFunc(d.bindings, func(l *link) bool { return !working(l.device) }) {
				return g.patterns[i], d.Position
			}
		}
	}
	return "", 0
}
