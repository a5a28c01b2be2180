package shipper_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/replication/internal/shipper"
	"github.com/braidmq/braidmq/store"
)

var errCrash = errors.New("the node has crashed")

// direct applies entry by entry, and crashes its sender after life steps.
type direct struct {
	*store.Store
	leader *leader
	life   int
}

func (d *direct) step(command entry.Command) error {
	if d.life--; d.life < 0 {
		return errCrash
	}
	d.leader.apply(command)
	return nil
}

func (d *direct) Seal(_ context.Context, seal entry.Seal) error { return d.step(seal) }

func (d *direct) Push(_ context.Context, batch entry.Batch) error {
	for seq, encoded := range batch.Entries() {
		one := entry.Batch{Origin: batch.Origin, First: seq}
		one.Add(encoded)
		if err := d.step(one); err != nil {
			return err
		}
	}
	return nil
}

// Each try may be cut short, and between tries the disk may lose an entry or someone else
// may seal what the node is sending.
func TestFinishLogsEachSoundPublishOnceAndRecordsTheRest(t *testing.T) {
	l := newLeader(t, 0)
	for seed := range uint64(300) {
		l.logged = nil
		if err := finishInTries(t, l, seed); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func finishInTries(t *testing.T, l *leader, seed uint64) error {
	const count = 12
	random, fsys := rand.New(rand.NewPCG(seed, 0)), vfs.NewMem()
	origin := ident.Origin{Node: "site", Incarnation: ident.Incarnation(random.Uint64())}
	owed := writeSegments(t, fsys, origin, count, random)
	logs, _ := fsys.List("origin")

	var damaged []int
	for try, finished := 0, false; !finished; try++ {
		if seq := 1 + random.IntN(2*count); seq <= count {
			_ = fsys.Remove(fsys.PathJoin("origin", logs[0], fmt.Sprintf("%020d.log", seq))) // it may be gone already
			damaged = append(damaged, seq)
		}
		if sending := origin; random.IntN(3) == 0 && try < 4 {
			for l.store.Origin(sending.Incarnation).Sealed {
				sending.Incarnation = sending.Incarnation.Successor()
			}
			l.apply(entry.Seal{Origin: sending, Last: ident.Seq(random.IntN(2) * random.IntN(count))})
		}
		_, earlier := openDir(t, fsys, l)
		_, err := shipper.Finish(t.Context(), &direct{l.store, l, random.IntN(count)}, earlier[0])
		if finished = err == nil; !finished && !errors.Is(err, errCrash) {
			return err
		}
	}

	var lost uint64
	for o := origin.Incarnation; l.store.Origin(o).Node != ""; o = o.Successor() {
		if lost += l.store.Origin(o).Lost.Count(); !l.store.Origin(o).Sealed {
			return fmt.Errorf("%+v is not sealed", l.store.Origin(o))
		}
	}
	var logged []int
	for _, payload := range l.logged {
		seq, _ := strconv.Atoi(payload)
		logged = append(logged, seq)
	}
	absent := slices.DeleteFunc(owed, func(seq int) bool { return slices.Contains(logged, seq) })
	isSound := func(seq int) bool { return !slices.Contains(damaged, seq) }
	if !slices.IsSorted(logged) || len(slices.Compact(slices.Clone(logged))) != len(logged) ||
		slices.ContainsFunc(absent, isSound) || lost < uint64(len(absent)) {
		return fmt.Errorf("logged %v and not %v, with %v damaged and %d on record as lost", logged, absent, damaged, lost)
	}
	return nil
}

// writeSegments gives each entry a file, and returns those that were acknowledged.
func writeSegments(t *testing.T, fsys vfs.FS, origin ident.Origin, count int, random *rand.Rand) (owed []int) {
	config := dirConfig(fsys, nil)
	config.Limit = 8 * 64
	dir, _, err := originlog.OpenDir(config)
	if err != nil {
		t.Fatal(err)
	}
	log := dir.Create(origin, func(err error) { t.Error(err) })
	defer log.EndShipping()
	for seq := 1; seq <= count; seq++ {
		// A will does not wait for room.
		op := &entry.Publish{Topic: "t", Payload: fmt.Appendf(nil, "%-64d", seq), WillOf: new(ident.Epoch{Version: 1}), AwaitsQuorum: random.IntN(4) == 0}
		if !op.AwaitsQuorum {
			owed = append(owed, seq)
		}
		_, grown := log.Durable()
		if err := log.AppendOwn("device", op); err != nil {
			t.Fatal(err)
		}
		<-grown
	}
	return owed
}

func TestReshippingLeavesOutWhatAClientWillSendAgain(t *testing.T) {
	l, fsys := newLeader(t, 0), vfs.NewMem()
	origin := ident.Origin{Node: "site", Incarnation: 1}
	owed := writeSegments(t, fsys, origin, 12, rand.New(rand.NewPCG(1, 0)))
	l.apply(entry.Seal{Origin: origin})
	_, earlier := openDir(t, fsys, l)
	reshipped, err := shipper.Finish(t.Context(), &direct{l.store, l, 100}, earlier[0])
	if err != nil || len(owed) == 12 || int(reshipped) != len(owed) || fmt.Sprint(l.logged) != fmt.Sprint(owed) {
		t.Errorf("reshipped %d (%v): %v, want %v", reshipped, err, l.logged, owed)
	}
}

// unreadable gives the zero origin for one call, as a store does while it is deleted for a snapshot.
type unreadable struct {
	*direct
	callsBefore int
}

func (u *unreadable) Origin(incarnation ident.Incarnation) state.Origin {
	if u.callsBefore--; u.callsBefore == -1 {
		return state.Origin{}
	}
	return u.direct.Origin(incarnation)
}

func TestFinishLogsNothingTwiceIfItsOriginIsUnreadableForAMoment(t *testing.T) {
	for callsBefore := range 3 {
		l, fsys := newLeader(t, 0), vfs.NewMem()
		writeSegments(t, fsys, ident.Origin{Node: "site", Incarnation: 1}, 12, rand.New(rand.NewPCG(1, 0)))
		_, earlier := openDir(t, fsys, l)
		reshipped, err := shipper.Finish(t.Context(), &unreadable{&direct{l.store, l, 100}, callsBefore}, earlier[0])
		if err != nil || reshipped != 0 || len(l.logged) != 12 {
			t.Errorf("unreadable after %d calls: reshipped %d (%v), and logged %v", callsBefore, reshipped, err, l.logged)
		}
	}
}
