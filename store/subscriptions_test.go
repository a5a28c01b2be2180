package store_test

import (
	"math"
	"strconv"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
)

func TestLargeSessionsEndInStepsAndAreNeverResumedInPart(t *testing.T) {
	const size = ruleset.SubscriptionDeletesPerCommit + 1000
	clients, epoch := []string{"a", "b", "c"}, ident.Epoch{Version: 1, Origin: a1.Incarnation}
	subscribe := &entry.Subscribe{Filters: []entry.Filter{{Pattern: "$share/g/t"}}}
	for i := range size - 1 {
		subscribe.Filters = append(subscribe.Filters, entry.Filter{Pattern: "!" + strconv.Itoa(i)}) // These sort before the group.
	}
	// drop ends the connections of three sessions that do not outlast them, in one commit.
	drop := func(level ident.RulesLevel) (_ *fixture, left func() int) {
		f := fresh(t)
		f.commit(entry.Upgrade{To: level})
		var disconnects []entry.Entry
		for _, client := range clients {
			f.ship(a1, entry.Entry{Client: client, Epoch: epoch, Op: &entry.Connect{User: "ann", Will: &entry.Publish{Topic: "will"}}},
				entry.Entry{Client: client, Epoch: epoch, Op: subscribe})
			disconnects = append(disconnects, entry.Entry{Client: client, Epoch: epoch, Op: &entry.Disconnect{}})
		}
		f.ship(a1, disconnects...)
		same(t, "wills", len(clients), len(f.log))
		return f, func() (sum int) {
			for _, client := range clients {
				n, err := f.CountSubscriptions(client, math.MaxInt)
				check(t, err)
				sum += n
			}
			return sum
		}
	}

	_, left := drop(1)
	same(t, "subscriptions left at level 1", 0, left())

	f, left := drop(ruleset.Level2)
	mostPerCommit := ruleset.SubscriptionDeletesPerCommit + len(clients)*(ruleset.SubscriptionDeletesPerSession+1)
	if dropped := len(clients)*size - left(); dropped > mostPerCommit {
		t.Errorf("one commit dropped %d subscriptions", dropped)
	}
	groups, err := f.Groups("c")
	check(t, err)
	same(t, "groups of a session that is ending", 0, len(groups))

	ending, err := f.Session("c")
	check(t, err)
	same(t, "owner of a session that is ending", "", ending.User)

	back := entry.Entry{Client: "c", Epoch: ident.Epoch{Version: 2, Origin: a1.Incarnation}, Op: &entry.Connect{Previous: epoch, Expiry: entry.Never}}
	connected := f.commit(batch(a1, f.Origin(a1.Incarnation).AppliedThrough+1, back))[0].(state.SessionEvent).Change.(state.Connected)
	same(t, "resumed", false, connected.Resumed)

	for ticks := 0; f.Due() != 0 && ticks < 10; ticks++ {
		before := left()
		if f.commit(entry.Tick{}); before-left() > mostPerCommit {
			t.Errorf("one tick dropped %d subscriptions", before-left())
		}
	}
	same(t, "subscriptions, sessions and wills in the end", []int{0, 1, len(clients)}, []int{left(), int(f.Sessions()), len(f.log)})
}

func TestApplyListsALargeSessionOnlyIfItIsInAReplay(t *testing.T) {
	many := &entry.Subscribe{Filters: []entry.Filter{{Pattern: "$share/g/t"}}}
	for i := range ruleset.SubscriptionsPerResume {
		many.Filters = append(many.Filters, entry.Filter{Pattern: strconv.Itoa(i)})
	}
	var (
		f     = fresh(t)
		epoch ident.Epoch
	)
	ship := func(op entry.Op) []state.Event {
		return f.commit(batch(a1, f.Origin(a1.Incarnation).AppliedThrough+1, entry.Entry{Version: epoch.Version, Client: "c", Epoch: epoch, Op: op}))
	}
	// connect checks whether apply lists the subscriptions, and returns the last of them.
	connect := func(when string, listed bool) (last state.Subscription) {
		t.Helper()
		previous := epoch
		epoch = ident.Epoch{Version: previous.Version + 1, Origin: a1.Incarnation}
		var connected state.Connected
		for _, event := range ship(&entry.Connect{Previous: previous, Expiry: entry.Never}) {
			if c, ok := event.(state.SessionEvent).Change.(state.Connected); ok {
				connected = c
			}
		}
		stored, err := f.SubscriptionsOf("c", epoch)
		check(t, err)
		if same(t, "unlisted "+when, !listed, connected.Session.ManySubscriptions); listed {
			same(t, "subscriptions "+when, len(stored), len(connected.Subscriptions))
		} else {
			same(t, "listed subscriptions "+when, 0, len(connected.Subscriptions))
		}
		if _, err := f.SubscriptionsOf("c", previous); err == nil {
			t.Error("a connection that has ended has read the subscriptions")
		}
		if same(t, "joined its group "+when, len(stored) > 0, connected.Session.InGroups); len(stored) > 0 {
			last = stored[len(stored)-1]
		}
		return last
	}

	connect("at first", true)
	ship(many)
	connect("at level 1", true)
	f.commit(entry.Upgrade{To: ruleset.Level2})
	connect("after the upgrade", false)
	connect("again", false)

	ship(&entry.Subscribe{Filters: []entry.Filter{{Pattern: "z", Replay: &entry.Replay{RequestHash: 1, Last: 1}}}})
	ship(many)
	same(t, "resumed", true, connect("in a replay", true).Resumed)
	scan := connect("still in a replay", true).Scan
	scan.Pending = false
	ship(&entry.Progress{Scans: []entry.ScanProgress{{Pattern: "z", Scan: scan}}})
	same(t, "resumed", false, connect("after the replay", false).Resumed)

	epoch = ident.Epoch{Version: 100, Origin: a1.Incarnation}
	f.ship(a1, entry.Entry{Client: "new", Epoch: epoch, Op: &entry.Connect{}}, entry.Entry{Client: "new", Epoch: epoch, Op: many})
	session, err := f.Session("new")
	check(t, err)
	same(t, "unlisted before its first resume", true, session.ManySubscriptions)
}
