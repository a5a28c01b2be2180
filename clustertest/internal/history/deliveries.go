package history

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// audiences groups the subscribers that are owed the log together.
func (h *History) audiences() map[string][]*Subscriber {
	audiences := map[string][]*Subscriber{}
	for _, s := range h.Subscribers {
		name := cmp.Or(s.Group, s.Name)
		audiences[name] = append(audiences[name], s)
	}
	return audiences
}

func (h *History) owed(audience []*Subscriber) (owed []ID) {
	got := map[ID]bool{}
	for _, s := range audience {
		for _, d := range s.Deliveries {
			got[d.ID] = true
		}
	}
	for _, e := range h.Log {
		if strings.HasPrefix(e.Topic, audience[0].Prefix) && !got[e.ID] {
			owed = append(owed, e.ID)
		}
	}
	return owed
}

// Owed counts the deliveries of the log that have yet to be made.
func (h *History) Owed() (count int) {
	for _, audience := range h.audiences() {
		count += len(h.owed(audience))
	}
	return count
}

func (c *checker) subscribers() {
	audiences, occasional := c.audiences(), 0
	for _, name := range slices.Sorted(maps.Keys(audiences)) {
		for _, id := range c.owed(audiences[name]) {
			c.breach(Delivered, "%s never got %q", name, id)
		}
		before := map[ID]Delivery{}
		for _, s := range audiences[name] {
			if c.deliveries(s, before); s.Occasional {
				occasional += len(s.Deliveries)
			}
		}
	}
	if occasional > 0 {
		c.count("sessions that are mostly offline: %d delivered", occasional)
	}
}

// deliveries checks what one client got. before has the last delivery of each message to its audience.
func (c *checker) deliveries(s *Subscriber, before map[ID]Delivery) {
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
		place, logged := c.place[d.ID]
		switch {
		case !logged && c.mayBeWiped(d.ID, d.At):
		case !logged || !strings.HasPrefix(c.Log[place].Topic, s.Prefix):
			c.breach(NotInvented, "%s got %q at %.2fs, which is not in its part of the log", s.Name, d.ID, d.At.Seconds())
		case repeat && (d.QoS == 2 || earlier.QoS == 2):
			c.breach(DeliveredOnce, "%s got %q at %.2fs, which had been delivered at %.2fs", s.Name, d.ID, d.At.Seconds(), earlier.At.Seconds())
		case s.Group != "": // lanes move to and fro, and keep no order
		case repeat && earlier.Connection == d.Connection:
			c.breach(NoIdleRepeat, "%s got %q at %.2fs and at %.2fs", s.Name, d.ID, earlier.At.Seconds(), d.At.Seconds())
		case !repeat:
			stream := c.stream(d.ID)
			if last, ok := newest[stream]; ok && place < c.place[last] {
				c.breach(InOrder, "%s first got %q at %.2fs, after %q", s.Name, d.ID, d.At.Seconds(), last)
			}
			newest[stream] = d.ID
		}
	}
	if s.Occasional {
		return
	}
	c.demand("deliveries to "+s.Name, len(s.Deliveries), 60)
	c.count("%s: %d delivered on %d connections, %d at QoS 2, %d repeats", s.Name, len(s.Deliveries), len(connections), atQoS2, repeats)
}

// stream names the messages that must first come in the log's order together with this one. That
// is all of them, but an island puts its own first and so keeps only each connection's order.
func (c *checker) stream(id ID) ID {
	if !c.Local {
		return ID{}
	}
	return ID{Sender: id.Sender, Copy: id.Copy}
}
