package session_test

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

const (
	workGroup = "$share/crew/t/#"
	ownTopic  = "own"
)

// readsAlone says that a device has a subscription of its own, beside the group's.
func readsAlone(d *device) bool { return d.commits != nil && d.expiry == entry.Never }

// commitModel is clients that commit, plain members beside them, and the actions that a test draws for them.
type commitModel struct {
	*commitChecker
	shares bool
}

func TestCommitsKeepTheirPromisesAlone(t *testing.T) {
	t.Parallel()
	reached := pathCounts{}
	rapid.Check(t, func(t *rapid.T) { runCommitModel(t, reached, false) })
	reached.require(t, "own commit after a reconnect")
}

func TestCommitsKeepTheirPromisesInAGroup(t *testing.T) {
	t.Parallel()
	reached := pathCounts{}
	rapid.Check(t, func(t *rapid.T) { runCommitModel(t, reached, true) })
	reached.require(t, "group's commit after a reconnect", "commit for a lane that is gone", "release", "release under an old grant",
		"recorded under an old grant", "stalled hand-over", "deadline")
}

func runCommitModel(t *rapid.T, reached pathCounts, shares bool) {
	w := commitModel{newCommitChecker(), shares}
	w.cluster = newCluster(t, w.commitChecker, reached)
	w.upgradeMostly("t")
	w.start(t)
	moves := map[string]func(*rapid.T){
		"publish":    w.publish,
		"apply":      func(*rapid.T) { w.commitAmid() },
		"deliver":    w.onLink(func(l *link) { l.fill(rapid.SampledFrom([]int{plenty, 1, 2, 5}).Draw(t, "steps")) }),
		"exchange":   w.onLink(w.exchange),
		"commit":     w.onLink(w.commitSome),
		"progress":   w.onLink((*link).reportSoon),
		"round trip": w.roundTrip,
		"come or go": w.comeOrGo,
		"fail":       w.onLink(w.fail),
	}
	if shares {
		moves["wait"], moves["change its mind"] = w.wait, w.onLink(w.toggleSubscription)
	}
	t.Repeat(moves)
	w.drain(t)
}

// start makes the first device one that commits and keeps the group alive.
func (w commitModel) start(t *rapid.T) {
	count := 1
	if w.shares {
		count = rapid.IntRange(1, 3).Draw(t, "devices")
	}
	for i := range count {
		d := w.newDevice(entry.Never)
		if i > 0 && oneIn(t, 3, "passing") {
			d.expiry = entry.WithConnection
		}
		if i == 0 || !oneIn(t, 3, "plain") {
			d.commits = &session.CommitOptions{
				Bytes:   rapid.SampledFrom([]int{limits.UnreadBytes, 1, 600}).Draw(t, "bytes"),
				Timeout: rapid.SampledFrom([]int{3, limits.CommitTimeoutSeconds}).Draw(t, "patience"),
			}
		}
	}
	w.commit(w.publishes(slices.Repeat([]entry.Publish{{Topic: ownTopic, QoS: 1}}, rapid.IntRange(1, 8).Draw(t, "history"))...))
	for _, d := range w.devices {
		if w.join(t, d); readsAlone(d) {
			d.link.append(&entry.Subscribe{Filters: []entry.Filter{{Pattern: ownTopic, QoS: 1, Meta: true, Replay: &entry.Replay{RequestHash: 1}}}})
		}
		w.commitAll()
	}
}

func (w commitModel) join(t *rapid.T, d *device) {
	if l := w.connect(d, anyWindow.Draw(t, "window")); w.shares {
		l.append(&entry.Subscribe{Filters: []entry.Filter{{Pattern: workGroup, QoS: 1, Ordered: oneIn(t, 10, "ordered")}}})
	}
}

func (w commitModel) onLink(move func(*link)) func(*rapid.T) {
	return func(t *rapid.T) {
		if open := w.open(); len(open) == 0 {
			w.comeOrGo(t)
		} else {
			move(open[rapid.IntRange(0, len(open)-1).Draw(t, "link")])
		}
	}
}

func (w commitModel) publish(t *rapid.T) {
	topics := []string{"t/a", "t/b", "t/c", ownTopic, "unheard"}
	if !w.shares {
		topics = topics[3:]
	}
	messages := make([]entry.Publish, rapid.IntRange(2, 8).Draw(t, "count"))
	for i := range messages {
		messages[i] = entry.Publish{Topic: rapid.SampledFrom(topics).Draw(t, "topic"), QoS: anyQoS.Draw(t, "qos")}
	}
	w.commitAmid(w.publishes(messages...))
}

func (w commitModel) exchange(l *link) {
	if l.device.stuck {
		return
	}
	l.exchange()
	if c := w.committer(l); c != nil {
		c.readReports()
		for range len(c.outgoing) - rapid.IntRange(0, len(c.outgoing)).Draw(w.t, "requests on their way") {
			w.take(c)
		}
	}
}

// commitSome may release lanes too: those that are to stop, or any under a grant that it has made up.
func (w commitModel) commitSome(l *link) {
	c := w.committer(l)
	if c == nil || l.device.stuck {
		return
	}
	var chosen []job
	w.jobs[l.device] = slices.DeleteFunc(w.jobs[l.device], func(j job) bool {
		if !rapid.Bool().Draw(w.t, "done") {
			return false
		}
		chosen = append(chosen, j)
		return true
	})
	var release []extension.Grant
	switch rapid.SampledFrom([]string{"none", "as asked", "old", "unasked"}).Draw(w.t, "release") {
	case "as asked":
		release = c.stopping()
	case "old":
		for _, g := range c.stopping() {
			release = append(release, extension.Grant{Lane: g.Lane, Grant: g.Grant - 1})
		}
	case "unasked":
		for _, lane := range slices.Sorted(maps.Keys(c.holds)) {
			release = append(release, c.holds[lane])
		}
	}
	if c.request(chosen, release); !oneIn(w.t, 3, "held up") {
		w.takeAll(c)
	}
}

func (w commitModel) takeAll(c *committer) {
	for len(c.outgoing) > 0 {
		w.take(c)
	}
}

func (w commitModel) roundTrip(*rapid.T) {
	for range 2 {
		w.commitAll()
		for _, l := range w.open() {
			l.fill(plenty)
			w.exchange(l)
		}
	}
}

func (w commitModel) toggleSubscription(l *link) {
	if l.device != w.devices[0] && rapid.Bool().Draw(w.t, "leaves") {
		l.append(&entry.Unsubscribe{Patterns: []string{workGroup}})
	} else {
		l.append(&entry.Subscribe{Filters: []entry.Filter{{Pattern: workGroup, QoS: 1}}})
	}
}

// comeOrGo gives the application back the jobs whose commits were not confirmed.
func (w commitModel) comeOrGo(t *rapid.T) {
	d := w.devices[rapid.IntRange(0, len(w.devices)-1).Draw(t, "device")]
	old := d.link
	if !old.closed {
		if old.finish(); rapid.Bool().Draw(t, "stays away") {
			return
		}
	}
	if c := w.committer(old); c != nil {
		w.jobs[d] = append(w.jobs[d], slices.Concat(c.unconfirmed...)...)
	}
	w.join(t, d)
}

// drain has every application forget its jobs, so that all which is not committed must come
// again. No time passes: among clients that answer, nothing may wait for a deadline.
func (w commitModel) drain(t *rapid.T) {
	for _, l := range w.links {
		if l.cutOff = false; !l.closed {
			l.finish()
		}
	}
	clear(w.jobs)
	for _, d := range w.devices {
		w.join(t, d)
	}
	for busy := true; busy; {
		w.settle()
		busy = false
		for _, l := range w.open() {
			if c := w.committer(l); c != nil {
				if c.readReports(); len(c.unconfirmed) > 0 {
					t.Fatalf("%s is left with %d requests unconfirmed", l.device.name, len(c.unconfirmed))
				}
				if jobs := w.jobs[l.device]; len(jobs)+len(c.stopping()) > 0 {
					c.request(jobs, c.stopping())
					w.takeAll(c)
					w.jobs[l.device], busy = nil, true
				}
			}
		}
		if w.store.Head().Index > plenty {
			t.Fatal("does not come to rest")
		}
	}
	var skipped []ident.Position
	for owedMessage, owed := range w.owed {
		if owed {
			skipped = append(skipped, owedMessage.position)
		}
	}
	if slices.Sort(skipped); len(skipped) > 0 {
		t.Fatalf("positions %v were not committed, and did not come again", skipped)
	}
}
