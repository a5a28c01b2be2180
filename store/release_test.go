package store_test

import (
	"fmt"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
)

// A fleet that expires or starts clean all at once must not hold up apply.
func TestHoldsAreFreedInBoundedSteps(t *testing.T) {
	t.Parallel()
	const devices, messages, group = 3, 2100, "$share/g/t"
	var (
		asleep = ident.Epoch{Version: 1, Origin: b1.Incarnation}
		clean  = &entry.Connect{Previous: asleep, Clean: true}
		join   = &entry.Subscribe{Filters: []entry.Filter{{Pattern: group, QoS: 1}}}
		leave  = &entry.Unsubscribe{Patterns: []string{group}}
	)
	for name, c := range map[string]struct {
		ops            []entry.Op
		sessions, left int
	}{
		"they end":       {ops: []entry.Op{clean, &entry.Disconnect{}}},
		"they start new": {ops: []entry.Op{clean, join}, sessions: devices, left: 1},
		"they catch up":  {ops: []entry.Op{&entry.Connect{Previous: asleep}, leave, &entry.Progress{Cursor: messages}}, sessions: devices},
	} {
		f := fresh(t)
		entries := make([]entry.Entry, devices*len(c.ops))
		for i := range devices {
			client := fmt.Sprint("device", i)
			f.offlineSession(client, "t", group)
			for step, op := range c.ops { // in step, so that the group ends before it starts again
				entries[step*devices+i] = connection(client, 9)(op)
			}
		}
		f.fill(messages, func(_ int, version ident.Version) entry.Entry { return publish("t", "x", version) })
		f.sweepAll(store.SweepTerms{Policy: state.Policy{Size: limits.GiB}})

		f.ship(b1, entries...)
		for holds := (devices+1)*messages - ruleset.ReleasesPerCommit; holds > 0; holds -= ruleset.ReleasesPerCommit {
			same(t, name+": holds", holds, f.sessionKeys()["holds"])
			same(t, name+": whether a tick is due", true, f.Due() != 0 && f.Due() <= f.Head().Time)
			f.checkAccounts()
			f.commit(entry.Tick{})
		}
		f.checkAccounts()
		keys := f.sessionKeys()
		same(t, name+": sessions, groups and bodies", []int{c.sessions, c.left, 0}, []int{keys["sessions"], keys["groups"], keys["bodies"]})
		for _, timer := range f.timers() {
			t.Errorf("%s: %+v is left", name, timer)
		}
	}
}
