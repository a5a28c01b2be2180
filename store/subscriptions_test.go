package store_test

import (
	"math"
	"strconv"
	"testing"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
)

func TestLargeSessionsEndInStepsAndAreNeverResumedInPart(t *testing.T) {
	const size = limits.DropsPerCommit + 1000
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
			f.ship(a1, entry.Entry{Client: client, Epoch: epoch, Op: &entry.Connect{Will: &entry.Publish{Topic: "will"}}},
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

	f, left := drop(limits.Rules2)
	mostPerCommit := limits.DropsPerCommit + len(clients)*(limits.DropsPerSession+1)
	if dropped := len(clients)*size - left(); dropped > mostPerCommit {
		t.Errorf("one commit dropped %d subscriptions", dropped)
	}
	groups, err := f.Groups("c")
	check(t, err)
	same(t, "groups of a session that is ending", 0, len(groups))

	back := entry.Entry{Client: "c", Epoch: ident.Epoch{Version: 2, Origin: a1.Incarnation}, Op: &entry.Connect{Previous: epoch, Expiry: entry.Never}}
	connected := f.commit(batch(a1, f.Origin(a1.Incarnation).Mark+1, back))[0].(state.SessionEvent).Change.(state.Connected)
	same(t, "resumed", false, connected.Resumed)

	for ticks := 0; f.Due() != 0 && ticks < 10; ticks++ {
		before := left()
		if f.commit(entry.Tick{}); before-left() > mostPerCommit {
			t.Errorf("one tick dropped %d subscriptions", before-left())
		}
	}
	same(t, "subscriptions, sessions and wills in the end", []int{0, 1, len(clients)}, []int{left(), int(f.Sessions()), len(f.log)})
}
