package history

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// subscriberGroups returns the subscribers by shared group. A subscriber outside any group is a group of its own.
func (h *History) subscriberGroups() map[string][]*Subscriber {
	groups := map[string][]*Subscriber{}
	for _, s := range h.Subscribers {
		name := cmp.Or(s.Group, s.Name)
		groups[name] = append(groups[name], s)
	}
	return groups
}

// undelivered returns the logged messages that no subscriber in the group has received.
func (h *History) undelivered(group []*Subscriber) (undelivered []ID) {
	got := map[ID]bool{}
	for _, s := range group {
		for _, d := range s.Deliveries {
			got[d.ID] = true
		}
	}
	for _, e := range h.Log {
		if strings.HasPrefix(e.Topic, group[0].Prefix) && !got[e.ID] {
			undelivered = append(undelivered, e.ID)
		}
	}
	return undelivered
}

// Owed counts the deliveries of logged messages that have yet to be made.
func (h *History) Owed() (count int) {
	for _, group := range h.subscriberGroups() {
		count += len(h.undelivered(group))
	}
	return count
}

func (c *checker) checkSubscribers() {
	groups, occasional := c.subscriberGroups(), 0
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		for _, id := range c.undelivered(groups[name]) {
			c.violation(Delivered, "%s never got %q", name, id)
		}
		before := map[ID]Delivery{}
		for _, s := range groups[name] {
			c.checkDeliveries(s, before)
			if s.Occasional {
				occasional += len(s.Deliveries)
			}
		}
	}
	if occasional > 0 {
		c.summarize("sessions that are mostly offline: %d delivered", occasional)
	}
}

// checkDeliveries checks what one client received. before has the last delivery of each message to the client's group.
func (c *checker) checkDeliveries(s *Subscriber, before map[ID]Delivery) {
	var atQoS2, repeats int
	newest, connections := map[ID]ID{}, map[int32]bool{}
	for _, d := range s.Deliveries {
		earlier, repeat := before[d.ID]
		before[d.ID], connections[d.Connection] = d, true
		if d.QoS == 2 {
			atQoS2++
		}
		if repeat {
			repeats++
		}
		index, logged := c.logIndex[d.ID]
		switch {
		case !logged && c.mayBeWiped(d.ID, d.At):
		case !logged || !strings.HasPrefix(c.Log[index].Topic, s.Prefix):
			c.violation(NotInvented, "%s got %q at %.2fs, which is not in its part of the log", s.Name, d.ID, d.At.Seconds())
		case repeat && (d.QoS == 2 || earlier.QoS == 2):
			c.violation(DeliveredOnce, "%s got %q at %.2fs, which had been delivered at %.2fs", s.Name, d.ID, d.At.Seconds(), earlier.At.Seconds())
		case s.Group != "": // lanes move between members, so a group has no order to check
		case repeat && earlier.Connection == d.Connection:
			c.violation(NoRepeatOnConnection, "%s got %q at %.2fs and at %.2fs", s.Name, d.ID, earlier.At.Seconds(), d.At.Seconds())
		case !repeat:
			stream := c.orderKey(d.ID)
			if last, ok := newest[stream]; ok && index < c.logIndex[last] {
				c.violation(InOrder, "%s first got %q at %.2fs, after %q", s.Name, d.ID, d.At.Seconds(), last)
			}
			newest[stream] = d.ID
		}
	}
	if s.Occasional {
		return
	}
	c.requireRate("deliveries to "+s.Name, len(s.Deliveries), 60)
	c.summarize("%s: %d delivered on %d connections, %d at QoS 2, %d repeats", s.Name, len(s.Deliveries), len(connections), atQoS2, repeats)
}

// orderKey is equal for messages whose first deliveries must follow the log's order. Under --ack quorum that is all
// messages. An island delivers its own messages first, so --ack local keeps only each connection's order.
func (c *checker) orderKey(id ID) ID {
	if !c.Local {
		return ID{}
	}
	return ID{Sender: id.Sender, Copy: id.Copy}
}
