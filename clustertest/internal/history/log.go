package history

import "slices"

// checkLog compares the log with what the publishers sent and what was acknowledged.
func (c *checker) checkLog() {
	bySender := map[string][]ID{}
	for i, e := range c.Log {
		if first, ok := c.logIndex[e.ID]; ok {
			c.violation(LoggedOnce, "%q is message %d of the log, and again %d", e.ID, first, i)
			continue
		}
		c.logIndex[e.ID] = i
		bySender[e.ID.Sender] = append(bySender[e.ID.Sender], e.ID)
	}
	for _, p := range c.Publishers {
		c.once[p.Name] = p.Once
		logged := bySender[p.Name]
		delete(bySender, p.Name)
		repeats, wiped := c.checkPublisherOrder(p, logged), c.checkAcks(p)
		perMinute := 60.0
		if p.Occasional {
			perMinute = 0
		}
		c.requireRate("acknowledgements for "+p.Name, len(p.Acks), perMinute)
		c.summarize("%s: %d acknowledged, %d logged, %d of those sent again by the client, %d unshipped on a wiped disk",
			p.Name, len(p.Acks), len(logged), repeats, wiped)
	}
	for _, ids := range bySender {
		c.violation(NotInvented, "the log has %q, and there is no such publisher", ids[0])
	}
}

// checkPublisherOrder checks one publisher's messages in the log, and counts those that the client sent again.
func (c *checker) checkPublisherOrder(p *Publisher, ids []ID) (repeats int) {
	seen, lastOfCopy, newest := map[int32]bool{}, map[int32]ID{}, ID{N: -1}
	for _, id := range ids {
		if id.N < 0 || id.N >= p.Sent || p.Once && id.Copy != 0 {
			c.violation(NotInvented, "the log has %q, which was never sent", id)
			continue
		}
		// An exactly-once publisher always uses Copy 0, so this checks its order across all its connections.
		if last, ok := lastOfCopy[id.Copy]; ok && id.N < last.N {
			c.violation(LoggedInOrder, "%q is logged after %q", id, last)
		} else if !c.Local && !seen[id.N] && id.N < newest.N {
			c.violation(LoggedInOrder, "%q is first logged after %q, across a resume", id, newest)
		}
		if seen[id.N] {
			repeats++
		}
		seen[id.N], lastOfCopy[id.Copy] = true, id
		if id.N > newest.N {
			newest = id
		}
	}
	return repeats
}

// checkAcks checks that each acknowledged message is logged, in order. It counts the losses that a wipe explains.
func (c *checker) checkAcks(p *Publisher) (wiped int) {
	lastOn := map[string]ID{}
	for _, ack := range p.Acks {
		index, ok := c.logIndex[ack.ID]
		switch {
		case ok:
			if last, ok := lastOn[ack.Node]; ok && index < c.logIndex[last] {
				c.violation(LoggedInOrder, "%s acknowledged %q and then %q, which is logged before it", ack.Node, last, ack.ID)
			}
			lastOn[ack.Node] = ack.ID
		case !p.Once && c.wipedUnshipped(ack.Node, ack.Connected, ack.At):
			wiped++
		default:
			c.violation(Kept, "%q was acknowledged by %s at %.2fs, and is not in the log", ack.ID, ack.Node, ack.At.Seconds())
		}
	}
	return wiped
}

// mayBeWiped reports whether a client may rightly have seen a message that is not in the log. That requires an island,
// which delivers before the commit, and a wipe of that island's disk.
func (c *checker) mayBeWiped(id ID, shown Time) bool {
	once, known := c.once[id.Sender]
	return known && !once && slices.ContainsFunc(c.Nodes, func(node string) bool { return c.wipedUnshipped(node, shown, shown) })
}
