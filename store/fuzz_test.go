package store_test

import (
	"math"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/messagelog"
	"github.com/braidmq/braidmq/store/internal/rules"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/topics"
)

// The leader commits any command that decodes and any batch that passes Check. If
// apply could fail at one, then or later, every node would stop, and again at each
// restart. The input takes the place of one commit of the workload.
func FuzzCheckedCommitApplies(f *testing.F) {
	commands := workload()
	for i := range commands {
		encoded := entry.BeginCommit(nil, ident.CommitTime(i+1)*1000)
		if encoded = commands[i].Append(encoded); len(encoded) < limits.KiB { // the fuzzer would spend its time on payloads
			f.Add(uint8(i), encoded)
		}
	}
	// Opening Pebble takes far longer than a run, so all runs share one and never flush.
	db, err := kv.Open(vfs.NewMem(), dir, quiet, new(disk.Health))
	check(f, err)
	f.Cleanup(func() { check(f, db.Close()) })

	f.Fuzz(func(t *testing.T, at uint8, encoded []byte) {
		commit, ok := checked(encoded)
		if !ok {
			return
		}
		db.Freeze()
		db.Thaw()
		r := newBareReplica(t, db)
		for i, command := range commands {
			if i == int(at)%len(commands) {
				r.apply(commit)
			} else {
				r.apply(entry.Commit{Time: ident.CommitTime(i+1) * 1000, Commands: []entry.Command{command}})
			}
		}
		// Whatever is still held or timed has to apply too, after a restart.
		r.restart()
		for _, o := range r.machine.Origins() {
			r.apply(entry.Commit{Commands: []entry.Command{entry.Seal{Origin: o.Origin}}})
		}
		r.apply(entry.Commit{Time: math.MaxInt64, Commands: []entry.Command{entry.Tick{}}})
		r.restart()
	})
}

func checked(encoded []byte) (entry.Commit, bool) {
	commit, err := entry.DecodeCommit(encoded)
	for _, command := range commit.Commands {
		if b, ok := command.(entry.Batch); ok && err == nil {
			err = b.Check()
		}
	}
	return commit, err == nil
}

// bareReplica is a store's parts without its goroutine and its flushes.
type bareReplica struct {
	t       *testing.T
	tables  *kv.DB
	topics  *topics.Table
	log     *messagelog.Log
	machine *rules.Machine
}

func newBareReplica(t *testing.T, tables *kv.DB) *bareReplica {
	log, err := messagelog.Open(vfs.NewMem(), logDir, 0, limits.SegmentBytes)
	check(t, err)
	r := &bareReplica{t: t, tables: tables, topics: topics.New(tables, limits.MiB), log: log}
	r.restart()
	return r
}

func (r *bareReplica) restart() {
	var err error
	r.machine, err = rules.New(r.tables, r.topics, r.log)
	check(r.t, err)
}

// apply also reads back what was logged, as a subscriber that catches up would.
func (r *bareReplica) apply(commit entry.Commit) {
	applied, err := r.machine.Apply(r.machine.Head().Index+1, commit)
	check(r.t, err)
	check(r.t, r.log.Write())
	reader := r.log.Reader()
	defer reader.Close()
	for _, event := range applied.Events {
		if m, ok := event.(*state.Message); ok {
			bodies, err := reader.Read(m.Position, m.Position, 0)
			check(r.t, err)
			got, err := schema.DecodeMessage(m.Position, bodies[0])
			check(r.t, err)
			sameMessages(r.t, "read back", []*state.Message{m}, []*state.Message{got})
		}
	}
}
