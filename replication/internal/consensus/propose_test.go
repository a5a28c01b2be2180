package consensus

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

func TestEntryGathersOnlyWhileTheLastIsUncommittedAndYoung(t *testing.T) {
	const soon = gatherTime / 4
	for name, c := range map[string]struct {
		age, commitsIn time.Duration
		size, want     int
		waits          time.Duration
	}{
		"the last is committed":      {want: 2},
		"the last is committed soon": {commitsIn: 2 * soon, want: 3, waits: 2 * soon},
		"the link is slow":           {age: soon, commitsIn: time.Second, want: 3, waits: gatherTime - soon},
		"the last left long ago":     {age: time.Minute, commitsIn: time.Second, want: 2},
		"it is full":                 {commitsIn: time.Second, size: limits.BatchBytes, want: 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, more := time.Now(), make(chan *proposal, 2)
			last := &round{committed: wake.NewSignal(), began: began.Add(-c.age)}
			more <- new(proposal)
			defer time.AfterFunc(soon, func() { more <- new(proposal) }).Stop()
			defer time.AfterFunc(c.commitsIn, last.committed.Raise).Stop()
			got, _ := gather(&proposal{encoded: make([]byte, c.size)}, more, last)
			if waited := time.Since(began); len(got) != c.want || waited != c.waits {
				t.Errorf("%s: %d proposals after %v, want %d after %v", name, len(got), waited, c.want, c.waits)
			}
		})
	}
}

func TestNextCommitIsProposedWhileTheLeaderAppliesTheLast(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		a := nodes[0]
		last := a.raft.LastIndex()
		a.applyDelay.Store(int64(time.Second))
		for range 3 {
			a.submit(a.ctx, entry.Barrier{}.Append(nil))
			synctest.Wait()
		}
		// The third waits, because the leader has yet to reach the second.
		if proposed := a.raft.LastIndex() - last; proposed != 2 {
			c.t.Errorf("%d commits were proposed during one apply, want 2", proposed)
		}
		c.converge()
	})
}
