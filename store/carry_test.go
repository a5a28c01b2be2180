package store_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// leastQuota is each owner's under a small policy.
const leastQuota = 256 * limits.KiB

var (
	carryPolicy = state.Policy{Age: 4 * time.Second, Size: 300 * limits.KiB}
	errDeposed  = errors.New("no longer the leader")
)

type pastCommit struct {
	entry.Commit
	events []state.Event
}

// replicaPair is two replicas, either of which may lead, and their clients.
type replicaPair struct {
	t *rapid.T
	// steady is never disturbed. The other is flushed, moved and crashed.
	steady, other *fixture
	disk          *vfs.MemFS
	past          []pastCommit
	models        map[string]*owedModel

	version, shipped ident.Version
	// stale are the commands of deposed leaders, which may be committed yet.
	stale []entry.Command
	// reading makes clients act when steady next opens the log: after a plan has listed the owners, and before it decides
	// what each of them keeps.
	reading atomic.Bool
}

func newReplicaPair(t *rapid.T) *replicaPair {
	w := &replicaPair{t: t, disk: vfs.NewCrashableMem(), models: map[string]*owedModel{}}
	w.other = open(t, w.disk)
	w.steady = open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpOpen && strings.HasSuffix(op.Path, ".seg") && w.reading.Swap(false) {
			w.actSome()
		}
		return nil
	})))
	w.steady.now = 1000
	return w
}

func (w *replicaPair) actSome() {
	for range w.draw(3, "acts") {
		w.act()
	}
}

func (w *replicaPair) commit(command entry.Command) {
	f := w.steady
	w.other.now = f.now
	events := f.commit(command)
	same(w.t, "events", events, w.other.commit(command))
	w.past = append(w.past, pastCommit{entry.Commit{Time: f.now, Commands: []entry.Command{command}}, events})

	for _, name := range slices.Concat(randomClients, carryGroups) {
		owner, born := ownerNamed(name), f.session(name).FirstEpoch
		if born.IsZero() && stored(f, schema.GetGroup, name) == nil {
			delete(w.models, name)
		} else if l := w.models[name]; l == nil || l.born != born {
			w.models[name] = &owedModel{owner: owner, born: born, start: f.Head().Position, sent: map[ident.Position]bool{}}
		}
	}
	for _, event := range events {
		if dropped, ok := event.(state.Dropped); ok {
			l := w.models[dropped.Owner.Name]
			if l.dropped += int(dropped.Count); !l.raced && f.carry(l.owner).Size < leastQuota {
				w.t.Fatalf("%+v under its quota", dropped)
			}
		}
	}
}

func (w *replicaPair) check() {
	for _, name := range slices.Concat(randomClients, carryGroups) {
		if l := w.models[name]; l != nil {
			l.check(w.steady)
		}
	}
	w.steady.checkValues(carryTopics)
	w.steady.checkAccounts()
}

// retain is one step of a leader, beside which clients go on.
func (w *replicaPair) retain() {
	leader := []*fixture{w.steady, w.other}[w.draw(2, "leader")]
	w.steady.now += ident.CommitTime(w.draw(4, "pause")) * 2000
	w.commit(entry.Tick{})
	if r := leader.Retention(); r.Trimmed == r.Floor || w.draw(4, "raise again") == 2 {
		floor, err := leader.NextFloor(carryPolicy, w.steady.now)
		check(w.t, err)
		w.commit(entry.Floor{To: floor})
		w.actSome()
	}
	if w.draw(2, "shipped") == 0 {
		w.shipped = w.version
	}
	w.reading.Store(leader == w.steady)
	err := leader.Sweep(store.SweepTerms{Policy: carryPolicy, Shipped: w.shipped, Commit: func(command entry.Command) error {
		w.reading.Store(false)
		for _, part := range inParts(command.(entry.Sweep)) {
			if w.actSome(); w.draw(6, "deposed") == 4 {
				w.stale = append(w.stale, part)
				return errDeposed
			}
			if len(w.stale) > 0 && w.draw(2, "overtaken") == 1 {
				w.commit(w.stale[len(w.stale)-1])
			}
			w.commit(part)
		}
		return nil
	}})
	if w.reading.Store(false); !errors.Is(err, errDeposed) {
		check(w.t, err)
	}
}

// inParts is the chain that the planner would have made of s if sweeps held less.
func inParts(s entry.Sweep) (chain []entry.Sweep) {
	add := func(part entry.Sweep) {
		part.Follows, part.ID = s.Follows, s.ID+entry.SweepID(len(chain)+1)
		chain, s.Follows = append(chain, part), part.ID
	}
	if len(s.Values) > 0 {
		add(entry.Sweep{Values: s.Values})
	}
	for i := range s.Owed {
		add(entry.Sweep{Owed: s.Owed[i : i+1]})
	}
	s.Values, s.Owed = nil, nil
	return append(chain, s)
}

// disturb must not change what the other replica has, or decides.
func (w *replicaPair) disturb() {
	f := w.other
	switch w.draw(4, "disturbance") {
	case 0, 1:
		check(w.t, f.Reclaim())
		return
	case 2:
		w.disk = w.disk.CrashClone(vfs.CrashCloneCfg{})
		f.close()
		f.fs = w.disk
		f.open()
	case 3:
		f.close()
		w.disk = vfs.NewCrashableMem()
		f.fs = w.disk
		f.open()
		f.install(w.steady.export())
	}
	for _, c := range w.past[f.Head().Index:] {
		f.now = c.Time
		same(w.t, "events after a crash", c.events, f.commit(c.Commands...))
	}
}

// end leaves no session, group or value, and gives up the log.
func (w *replicaPair) end() {
	for _, client := range randomClients {
		w.ship(client, ident.Epoch{Version: w.stamp()}, &entry.Connect{Previous: w.steady.session(client).Epoch, Clean: true}, &entry.Disconnect{})
	}
	for _, name := range carryTopics {
		w.ship("x", ident.Epoch{}, &entry.Publish{Topic: name, Retain: true})
	}
	w.commit(entry.Floor{To: w.steady.Retention().Tail})
	w.steady.sweep(store.SweepTerms{Shipped: w.version, Commit: func(command entry.Command) error {
		w.commit(command)
		return nil
	}})
}

func TestWhatIsOwedIsKeptOrCountedWhateverHappensBesideASweep(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w := newReplicaPair(t)
		upgradeAt := w.draw(6, "upgrade")
		for round := range 4 + w.draw(6, "rounds") {
			if round == upgradeAt {
				w.commit(entry.Upgrade{To: ruleset.Latest})
			}
			for range 2 + w.draw(6, "acts") {
				w.act()
			}
			w.retain()
			if w.check(); w.draw(3, "disturb") == 1 {
				w.disturb()
			}
		}
		same(t, "digest", w.steady.digest(), w.other.digest())

		w.end()
		w.check()
		check(t, w.other.Reclaim())
		want := map[string]int{"meta": 1, "origins": len(w.other.Origins())}
		if w.other.Rules() >= ruleset.Level2 {
			want["levels"] = 1 // This key says where the lists begin. The lists are in the index.
		}
		same(t, "keys", want, stored(w.other, countKeys, nil))
		same(t, "digest at the end", w.steady.digest(), w.other.digest())
	})
}
