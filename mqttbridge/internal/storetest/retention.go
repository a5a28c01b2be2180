package storetest

import (
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
)

// Quota is what a sweep carries over for one owner. The last message may pass it.
const Quota = 256 * limits.KiB

// policy is the least that a node accepts.
var policy = state.Policy{Age: time.Second, Size: limits.MiB}

// Aged is how many milliseconds it takes for a message to be due to leave the log.
const Aged = 2000

// RaiseFloor has commit raise the floor, if that is due as of the last commit.
func (s *Store) RaiseFloor(commit func(entry.Command)) {
	s.t.Helper()
	floor, err := s.NextFloor(policy, s.Head().Time)
	must(s.t, err)
	if floor.Position > 0 {
		commit(entry.Floor{To: floor})
	}
}

// SweepAll has commit give up the log below the floor.
func (s *Store) SweepAll(commit func(entry.Command)) {
	s.t.Helper()
	must(s.t, s.Sweep(store.SweepTerms{Policy: policy, Commit: func(c entry.Command) error {
		commit(c)
		return nil
	}}))
}

// Damage spoils a logged message that has this payload.
func (s *Store) Damage(payload string) {
	s.t.Helper()
	const dir = "store/current/log"
	names, err := s.fs.List(dir)
	must(s.t, err)
	for _, name := range names {
		f, err := s.fs.OpenReadWrite(s.fs.PathJoin(dir, name), vfs.WriteCategoryUnspecified)
		must(s.t, err)
		data, err := io.ReadAll(f)
		at := bytes.Index(data, []byte(payload))
		if err == nil && at >= 0 {
			_, err = f.WriteAt([]byte{^data[at]}, int64(at))
		}
		must(s.t, errors.Join(err, f.Close()))
		if at >= 0 {
			return
		}
	}
	s.t.Fatal("no segment holds ", payload)
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func commit(t T, s *store.Store, now ident.CommitTime, commands []entry.Command) state.Applied {
	t.Helper()
	applied, err := s.Apply(s.Head().Index+1, entry.Commit{Time: now, Commands: commands})
	must(t, err)
	return applied
}
