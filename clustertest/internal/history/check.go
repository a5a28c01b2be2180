package history

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// Rule is a property that every history must have.
type Rule string

// The rules.
const (
	Kept                  Rule = "acknowledged means kept"
	LoggedOnce            Rule = "logged once"
	LoggedInOrder         Rule = "logged in order"
	NotInvented           Rule = "nothing is invented"
	Delivered             Rule = "all that is owed is delivered"
	DeliveredOnce         Rule = "QoS 2 is delivered once"
	NoRepeatOnConnection  Rule = "a connection gets no repeat"
	InOrder               Rule = "delivered in order"
	NeverBack             Rule = "a record never goes back"
	NewestWins            Rule = "the newest write is the value"
	LateIsMarked          Rule = "late messages are marked"
	OneWill               Rule = "one will for each death"
	NoWillAfterDisconnect Rule = "no will after a DISCONNECT"
	Identical             Rule = "replicas are identical"
	Served                Rule = "clients are served as MQTT says"
	Progress              Rule = "every workload makes progress"
)

// maxExamples is how many violations of one rule are described.
const maxExamples = 8

// Violations counts the violations of one rule, and describes the first few.
type Violations struct {
	Count    int
	Examples []string
}

// Result is the outcome of Check.
type Result struct {
	Violations map[Rule]Violations
	// Summary says how much was checked, in one line for each workload.
	Summary []string
}

type checker struct {
	*History
	Result
	// logIndex maps each message to its first index in Log.
	logIndex map[ID]int
	// once has Publisher.Once for each publisher's name.
	once map[string]bool
}

// Check checks a finished history against every Rule.
func Check(h *History) Result {
	c := &checker{History: h, Result: Result{Violations: map[Rule]Violations{}}, logIndex: make(map[ID]int, len(h.Log)), once: map[string]bool{}}
	for _, problem := range h.ClientErrors {
		c.violation(Served, "%s", problem)
	}
	c.checkLog()
	c.checkSubscribers()
	c.checkRecords()
	c.checkWills()
	c.checkDigests()
	return c.Result
}

func (c *checker) violation(rule Rule, format string, args ...any) {
	v := c.Violations[rule]
	v.Count++
	if v.Count <= maxExamples {
		v.Examples = append(v.Examples, fmt.Sprintf(format, args...))
	}
	c.Violations[rule] = v
}

func (c *checker) summarize(format string, args ...any) {
	c.Summary = append(c.Summary, fmt.Sprintf(format, args...))
}

// requireRate fails a run in which too little happened to test anything. Even a slow machine exceeds these rates.
func (c *checker) requireRate(what string, got int, perMinute float64) {
	if want := max(1, int(perMinute*c.Length.Minutes())); got < want {
		c.violation(Progress, "%d %s, want at least %d", got, what, want)
	}
}

// checkDigests checks that nodes at the same commit have the same digest, and that all end at the same commit.
func (c *checker) checkDigests() {
	first, final, compared := map[ident.Index]Digest{}, map[string]Digest{}, 0
	for _, d := range c.Digests {
		if other, ok := first[d.Index]; !ok {
			first[d.Index] = d
		} else if compared++; other.Hash != d.Hash {
			c.violation(Identical, "at commit %d, %s has digest %s and %s has %s", d.Index, other.Node, other.Hash, d.Node, d.Hash)
		}
		if d.Final {
			final[d.Node] = d
		}
	}
	for _, node := range c.Nodes {
		if d, ok := final[node]; !ok {
			c.violation(Identical, "%s gave no digest at the end", node)
		} else if other := final[c.Nodes[0]]; d.Index != other.Index {
			c.violation(Identical, "%s ended at commit %d and %s at %d", node, d.Index, c.Nodes[0], other.Index)
		}
	}
	c.summarize("digests: %d read, %d compared with another of the same commit", len(c.Digests), compared)
}
