package history

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// Rule is one thing that a history must show.
type Rule string

// The rules.
const (
	Kept          Rule = "acknowledged means kept"
	LoggedOnce    Rule = "logged once"
	LoggedInOrder Rule = "logged in order"
	NotInvented   Rule = "nothing is invented"
	Delivered     Rule = "all that is owed is delivered"
	DeliveredOnce Rule = "QoS 2 is delivered once"
	NoIdleRepeat  Rule = "a connection gets no repeat"
	InOrder       Rule = "delivered in order"
	NeverBack     Rule = "a record never goes back"
	NewestWins    Rule = "the newest write is the value"
	LateIsMarked  Rule = "late messages are marked"
	OneWill       Rule = "one will for each death"
	NoIdleWill    Rule = "no will after a DISCONNECT"
	Identical     Rule = "replicas are identical"
	Served        Rule = "clients are served as MQTT says"
	Progress      Rule = "every workload makes progress"
)

// examples is how many violations of one rule are spelled out.
const examples = 8

// Breach is the violations of one rule.
type Breach struct {
	Count    int
	Examples []string
}

// Verdict is the outcome of Check.
type Verdict struct {
	Breaches map[Rule]Breach
	// Counts says how much was checked, a line for each workload.
	Counts []string
}

type checker struct {
	*History
	Verdict
	// place is where each message first is in the log.
	place map[ID]int
	// once names the publishers that are promised exactly once.
	once map[string]bool
}

// Check judges a finished history.
func Check(h *History) Verdict {
	c := &checker{History: h, Verdict: Verdict{Breaches: map[Rule]Breach{}}, place: make(map[ID]int, len(h.Log)), once: map[string]bool{}}
	for _, complaint := range h.Complaints {
		c.breach(Served, "%s", complaint)
	}
	c.log()
	c.subscribers()
	c.records()
	c.wills()
	c.digests()
	return c.Verdict
}

func (c *checker) breach(rule Rule, format string, args ...any) {
	b := c.Breaches[rule]
	if b.Count++; b.Count <= examples {
		b.Examples = append(b.Examples, fmt.Sprintf(format, args...))
	}
	c.Breaches[rule] = b
}

func (c *checker) count(format string, args ...any) {
	c.Counts = append(c.Counts, fmt.Sprintf(format, args...))
}

// demand keeps a run in which little happened from passing. The floors are far below
// what a healthy run gives, so that a slow machine meets them.
func (c *checker) demand(what string, got int, perMinute float64) {
	if want := max(1, int(perMinute*c.Length.Minutes())); got < want {
		c.breach(Progress, "%d %s, want at least %d", got, what, want)
	}
}

func (c *checker) digests() {
	first, final, compared := map[ident.Index]Digest{}, map[string]Digest{}, 0
	for _, d := range c.Digests {
		if other, ok := first[d.Index]; !ok {
			first[d.Index] = d
		} else if compared++; other.Hash != d.Hash {
			c.breach(Identical, "at commit %d, %s has digest %s and %s has %s", d.Index, other.Node, other.Hash, d.Node, d.Hash)
		}
		if d.Final {
			final[d.Node] = d
		}
	}
	for _, node := range c.Nodes {
		if d, ok := final[node]; !ok {
			c.breach(Identical, "%s gave no digest at the end", node)
		} else if other := final[c.Nodes[0]]; d.Index != other.Index {
			c.breach(Identical, "%s ended at commit %d and %s at %d", node, d.Index, c.Nodes[0], other.Index)
		}
	}
	c.count("digests: %d read, %d compared with another of the same commit", len(c.Digests), compared)
}
