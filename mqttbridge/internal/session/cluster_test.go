package session_test

import (
	"fmt"
	"slices"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/storetest"
)

// observer is a model's view of all that happens.
type observer interface {
	applied(state.Event)
	handled(*link, state.SessionEvent)
	// begun is a delivery that the session has decided on. It may be written later, or never.
	begun(*link, session.Delivery)
	recalled(*link, session.Delivery)
	written(*link, packet)
	// arrived is a message that reaches the client's application.
	arrived(*link, session.Delivery)
	answered(*link, session.Ack)
	reported(*link, *entry.Progress)
	// idle says that the session has had all its input, and nothing to send.
	idle(*link)
	closed(*link)
	// cutShort says that retention has overtaken the replay that was being read.
	cutShort(entry.Scan)
}

// nopObserver is embedded by a checker that needs only some of the calls.
type nopObserver struct{}

func (nopObserver) handled(*link, state.SessionEvent) {}
func (nopObserver) recalled(*link, session.Delivery)  {}
func (nopObserver) answered(*link, session.Ack)       {}
func (nopObserver) idle(*link)                        {}
func (nopObserver) closed(*link)                      {}
func (nopObserver) cutShort(entry.Scan)               {}

// cluster is a real store and real hubs. The model stands in for replication: it
// says what each commit holds, and what time it is.
type cluster struct {
	t       *rapid.T
	observe observer
	reached pathCounts
	store   *storetest.Store
	hubs    [2]*hub.Hub
	now     ident.CommitTime
	devices []*device
	// links are all that there have been, since a dead one's entries may yet commit.
	links []*link
	// midway means that the hubs have only a part of the last commit.
	midway bool
}

func newCluster(t *rapid.T, observe observer, reached pathCounts) *cluster {
	return &cluster{t: t, observe: observe, reached: reached, store: storetest.Open(t), hubs: [2]*hub.Hub{hub.New(0), hub.New(0)}, now: 1000}
}

// upgradeMostly takes most cases to the newest rules level. It then logs so many topics under each root
// that a backlog of wildcards there is read from the lists of levels.
func (c *cluster) upgradeMostly(roots ...string) {
	if oneIn(c.t, 4, "first rules level") {
		return
	}
	c.commit(entry.Upgrade{To: ruleset.Latest})
	var messages []entry.Publish
	for _, root := range roots {
		for i := range 8 {
			messages = append(messages, entry.Publish{Topic: fmt.Sprint(root, "/", i)})
		}
	}
	c.commit(c.publishes(messages...))
}

func (c *cluster) must(err error) {
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) apply(commands []entry.Command) state.Applied {
	applied := c.store.CommitAt(c.now, commands...)
	for _, event := range applied.Events {
		c.t.Logf("commit %d: %s", applied.Head.Index, describe(event))
		c.observe.applied(event)
	}
	return applied
}

func (c *cluster) dispatch(applied state.Applied) {
	for _, h := range c.hubs {
		h.Dispatch(applied)
	}
}

func (c *cluster) commit(commands ...entry.Command) { c.dispatch(c.apply(commands)) }

// commitAmid commits last behind some of what is waiting. Connections may run in
// the middle of its dispatch, as their goroutines do.
func (c *cluster) commitAmid(last ...entry.Command) {
	var commands []entry.Command
	for _, l := range c.links {
		if len(l.queue) > 0 && !l.cutOff && !oneIn(c.t, 3, "held up") {
			commands = append(commands, l.ship(len(l.queue)-rapid.IntRange(0, len(l.queue)-1).Draw(c.t, "left behind")))
		}
	}
	before := c.store.Head()
	applied := c.apply(append(commands, last...))
	if n := len(applied.Events); n > 1 && oneIn(c.t, 4, "midway") {
		part := rapid.IntRange(1, n).Draw(c.t, "events")
		c.dispatch(state.Applied{Head: before, Events: applied.Events[:part]})
		applied.Events, c.midway = applied.Events[part:], true
		for _, l := range c.open() {
			if !l.cutOff {
				l.fill(plenty)
			}
		}
		c.midway = false
	}
	c.dispatch(applied)
}

// commitAll reports whether anything was waiting.
func (c *cluster) commitAll() bool {
	var commands []entry.Command
	for _, l := range c.links {
		if len(l.queue) > 0 && !l.cutOff {
			commands = append(commands, l.ship(len(l.queue)))
		}
	}
	if len(commands) > 0 {
		c.commit(commands...)
	}
	return len(commands) > 0
}

func (c *cluster) publishes(messages ...entry.Publish) entry.Batch {
	entries := make([]entry.Entry, len(messages))
	for i := range messages {
		entries[i] = entry.Entry{Client: "publisher", Op: &messages[i]}
	}
	return c.store.Batch(ident.Origin{Node: "publisher", Incarnation: storetest.Origin}, entries...)
}

func (c *cluster) open() []*link {
	return slices.DeleteFunc(slices.Clone(c.links), func(l *link) bool { return l.session == nil || l.closed })
}

// second lets one second pass for the connections and for the leader.
func (c *cluster) second() {
	c.now += 1000
	for _, l := range c.open() {
		l.tick()
	}
	if due := c.store.Due(); due != 0 && due <= c.now {
		c.reached["deadline"]++
		c.commit(entry.Tick{})
	}
}

func (c *cluster) fail(l *link) {
	switch rapid.SampledFrom([]string{"stick", "recover", "crash", "block", "cut off", "lose"}).Draw(c.t, "how") {
	case "stick":
		l.device.stuck = true
	case "block":
		l.device.stuck, l.blocked = true, true
	case "cut off":
		l.cutOff = true
	case "recover":
		l.device.stuck, l.blocked, l.cutOff = false, false, false
	case "lose":
		c.commitAmid(entry.DeclareLost{Origin: l.origin})
	case "crash":
		if l.crash(); rapid.Bool().Draw(c.t, "queue lost") {
			l.queue = nil
		}
	}
}

// wait is long enough for a stall, or for a deadline too.
func (c *cluster) wait(t *rapid.T) {
	commits := rapid.Bool().Draw(t, "commits")
	for range rapid.SampledFrom([]int{6, 11, 1}).Draw(t, "seconds") {
		if c.second(); commits {
			c.commitAll()
		}
	}
}

// settle runs until nothing more happens without time passing. Clients that are
// stuck stay so.
func (c *cluster) settle() {
	for round := 0; ; round++ {
		if round > 1000 {
			c.t.Fatal("does not come to rest")
		}
		for _, l := range c.open() {
			if !l.cutOff {
				l.work()
				l.reportSoon()
			}
		}
		if !c.commitAll() {
			return
		}
	}
}

// describe is for the trace that rapid prints of a failed case.
func describe(event state.Event) string {
	switch e := event.(type) {
	case *state.Message:
		return fmt.Sprintf("position %d on %s at QoS %d, version %d", e.Position, e.Topic, e.QoS, e.Stamp.Version)
	case state.SessionEvent:
		if granted, ok := e.Change.(state.Granted); ok {
			return fmt.Sprintf("%s holds %d lanes of %s", e.Client, len(granted.Lanes), granted.Pattern)
		}
		return fmt.Sprintf("%s: %T%+[2]v", e.Client, e.Change)
	}
	return fmt.Sprint(event)
}
