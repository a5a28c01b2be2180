package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ruleset"
)

const (
	// healRounds of healPace are far more than the longest timer needs.
	healRounds = 200
	healPace   = 250 * time.Millisecond
)

// startTime is the true time at the start of every run, however long its bubble has lasted.
var startTime = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// percent is a probability.
type percent float64

// faultRates is how likely each fault is. Each seed leaves some out and has others in
// plenty, since one that has all of them at once gets nothing done.
type faultRates struct {
	// For each batch.
	loss, repeat, delay percent
	// For each round.
	hangUp, mute, lag, crash, snapshot, seal, lose, step, pause percent
	// For each device in each round.
	death, stall, shed percent
}

// world is one run.
type world struct {
	random     *rand.Rand
	faultRates faultRates
	healing    bool
	start      time.Time
	met        tally
	trace      io.Writer
	// busy says that something has happened in this round.
	busy bool

	leader  leader
	nodes   []*node
	conns   []*conn
	devices []*device
	// group is the one that the devices may join, or nil.
	group *entry.Filter
	// handingOver is a node on which a member has just been asked for its lanes, or nil.
	handingOver *node
	audit       audit
}

// broken is the panic that ends a run.
type broken struct{ error }

// simulate runs one seed. It must be called in a synctest bubble. trace may be nil.
func simulate(s seed, met tally, trace io.Writer) (err error) {
	w := &world{random: rand.New(rand.NewPCG(uint64(s), 0)), start: time.Now(), met: met, trace: trace}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case broken:
			err = cause.error
		default:
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		w.note("ends: %v", cmp.Or(err, errors.New("all is well")))
		for _, n := range w.nodes {
			err = errors.Join(err, n.halt())
		}
	}()
	w.create()
	for range *rounds {
		w.injectFaults()
		w.round(w.upTo(200 * time.Millisecond))
	}
	w.heal()
	w.audit.compareReplicas()
	return nil
}

func (w *world) create() {
	some := func(most percent) percent { return most * pick[percent](w, 0, 0.3, 1) }
	w.faultRates = faultRates{
		loss: some(12), repeat: some(15), delay: some(40),
		hangUp: some(6), mute: some(8), lag: some(8), crash: some(5), snapshot: some(3), seal: some(3), lose: some(3), step: some(4), pause: some(12),
		death: some(6), stall: some(4), shed: some(10),
	}
	w.note("%+v", w.faultRates)
	w.leader.world, w.audit = w, newAudit(w)
	for _, name := range []string{"n1", "n2", "n3"}[:pick(w, 2, 2, 3)] {
		n := &node{world: w, name: name}
		w.nodes = append(w.nodes, n)
		n.setClock()
		n.boot()
	}
	w.leader.node = w.nodes[0]
	if w.chance(75) {
		w.leader.decided = append(w.leader.decided, entry.Upgrade{To: ruleset.Latest})
	}
	w.group = pick(w, nil, nil, &groups[0], &groups[0], &groups[1])
	for i := range 2 + w.random.IntN(3) {
		w.devices = append(w.devices, newDevice(w, fmt.Sprintf("d%d", i+1)))
	}
}

// round gives everyone a turn, and then lets time pass.
func (w *world) round(pace time.Duration) {
	for _, d := range w.devices {
		d.act()
	}
	for _, c := range w.conns {
		if w.healing || w.chance(90) {
			c.work()
		}
	}
	w.conns = slices.DeleteFunc(w.conns, func(c *conn) bool { return c.closed })
	w.leader.work()
	for _, n := range w.nodes {
		n.follow()
	}
	w.wait(pace)
}

func (w *world) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// injectFaults brings this round's faults.
func (w *world) injectFaults() {
	for _, n := range w.nodes {
		n.repair()
	}
	if n := w.handingOver; n != nil && w.chance(2*w.faultRates.mute) {
		w.note("%s is not heard, and misses a deadline", n.name)
		n.muted, n.lagging = true, w.chance(50)
		w.wait(ruleset.HandoverMillis * time.Millisecond)
	} else if w.chance(w.faultRates.pause) {
		w.wait(w.upTo(12 * time.Second)) // enough for a member to stall, or a shipper to give up
	}
	w.handingOver = nil
	n := pick(w, w.nodes...)
	switch {
	case n.run == nil:
	case n.hasGap() && w.chance(8*w.faultRates.seal): // gaps are too brief to leave this to luck
		w.leader.seal(n)
	case w.chance(w.faultRates.crash) && n != w.leader.node:
		n.crash()
	case w.chance(w.faultRates.mute):
		w.note("%s is not heard", n.name)
		n.muted, n.lagging = true, n.lagging || w.chance(50)
	case w.chance(w.faultRates.lag):
		w.note("%s lags", n.name)
		n.lagging = true
	case w.chance(w.faultRates.hangUp):
		w.leader.moveTo(n)
	case w.chance(w.faultRates.seal):
		w.leader.seal(n)
	case w.chance(w.faultRates.lose):
		w.leader.lose(n)
	case w.chance(w.faultRates.step):
		w.saw(clockStepped)
		n.setClock()
	case w.chance(10):
		w.note("%s flushes", n.name)
		w.must(n.store.Flush())
	}
}

// heal ends the faults, and runs until nothing is left to do and nothing more happens.
func (w *world) heal() {
	w.note("the faults end")
	w.healing, w.faultRates = true, faultRates{}
	for _, n := range w.nodes {
		n.repair()
	}
	quiet := 0
	for range healRounds + 20**rounds { // a window of one takes several rounds for each message
		w.busy = false
		w.round(healPace)
		if quiet++; w.busy {
			quiet = 0
		} else if quiet > 1 && w.unfinished() == nil {
			return
		}
	}
	w.must(w.unfinished())
	w.fail("the cluster does not come to rest")
}

func (w *world) unfinished() error {
	for _, d := range w.devices {
		if err := d.unfinished(); err != nil {
			return err
		}
	}
	return w.audit.unfinished()
}

func (w *world) now() time.Duration { return time.Since(w.start) }

func (w *world) chance(p percent) bool { return p > 0 && percent(w.random.Float64()*100) < p }

func (w *world) upTo(most time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(most.Milliseconds()+1)) * time.Millisecond
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

// take removes the item at i.
func take[T any](items *[]T, i int) T {
	item := (*items)[i]
	*items = slices.Delete(*items, i, i+1)
	return item
}

func (w *world) saw(s situation) { w.met[s]++ }

func (w *world) sawIf(happened bool, s situation) {
	if happened {
		w.saw(s)
	}
}

// note adds a line to the trace.
func (w *world) note(format string, args ...any) {
	if w.busy = true; w.trace != nil {
		fmt.Fprintf(w.trace, "%8.3f  %s\n", w.now().Seconds(), fmt.Sprintf(format, args...))
	}
}

func (w *world) fail(format string, args ...any) { w.must(fmt.Errorf(format, args...)) }

func (w *world) must(err error) {
	if err != nil {
		panic(broken{err})
	}
}
