package history

import (
	"maps"
	"slices"
)

// checkRecords checks that exactly the late messages are marked late, and that only the others became retained values.
func (c *checker) checkRecords() {
	newest, writes, late := map[string]Entry{}, 0, 0
	for _, e := range c.Log {
		ahead := newest[e.Topic]
		isLate := e.Version < ahead.Version
		if !isLate {
			newest[e.Topic] = e
		}
		if e.Late != isLate {
			c.violation(LateIsMarked, "%q on %s has version %s after %s, and late is %t", e.ID, e.Topic, e.Version, ahead.Version, e.Late)
		}
		if !e.isRecord() {
			continue
		}
		writes++
		if isLate {
			late++
		}
		if e.Retained == isLate {
			c.violation(NewestWins, "%q on %s has version %s after %s, and RETAIN is %t", e.ID, e.Topic, e.Version, ahead.Version, e.Retained)
		}
	}
	maps.DeleteFunc(newest, func(_ string, e Entry) bool { return !e.isRecord() })
	c.checkReadings()
	c.checkFinalValues(newest)
	if c.Local {
		c.requireRate("late retained writes", late, 3)
	}
	c.summarize("records: %d writes to %d topics, %d of them late, %d values read", writes, len(newest), late, len(c.Readings))
}

// checkReadings checks that a process never served an older value after a newer one, or a value that is not logged.
func (c *checker) checkReadings() {
	type view struct {
		node, topic string
		run         int
	}
	last, values := map[view]Reading{}, map[string]int{}
	for _, r := range c.Readings {
		v := view{r.Node, r.Topic, r.Run}
		if before := last[v]; r.Version < before.Version {
			c.violation(NeverBack, "%s on %s went from %q (%s) to %q (%s) at %.2fs", r.Topic, r.Node, before.Value, before.Version, r.Value, r.Version, r.At.Seconds())
		}
		last[v] = r
		if r.Version == "" {
			continue
		}
		if !r.Final {
			values[r.Node]++
		}
		index, logged := c.logIndex[r.Value]
		if logged && (c.Log[index].Topic != r.Topic || c.Log[index].Version != r.Version) || !logged && !c.mayBeWiped(r.Value, r.At) {
			c.violation(NotInvented, "%s on %s was %q (%s) at %.2fs, and the log has no such write", r.Topic, r.Node, r.Value, r.Version, r.At.Seconds())
		}
	}
	for _, node := range c.Nodes {
		c.requireRate("values read on "+node, values[node], 6)
	}
}

// checkFinalValues checks that every node ended with each topic's newest write as its value.
func (c *checker) checkFinalValues(newest map[string]Entry) {
	final := map[[2]string]Reading{}
	for _, r := range c.Readings {
		if r.Final {
			final[[2]string{r.Node, r.Topic}] = r
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(newest)) {
		for _, node := range c.Nodes {
			if got, want := final[[2]string{node, topic}], newest[topic]; got.Value != want.ID {
				c.violation(NewestWins, "%s on %s ended as %q (%s), want %q (%s)", topic, node, got.Value, got.Version, want.ID, want.Version)
			}
		}
	}
}
