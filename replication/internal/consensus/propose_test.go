package consensus

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/forward"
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
		"it is worth a commit":       {commitsIn: time.Second, size: gatherBytes, want: 2},
		"it is full":                 {commitsIn: time.Second, size: limits.BatchBytes, want: 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, more := time.Now(), make(chan *proposal, 2)
			last := round{proposals: []*proposal{{done: make(chan struct{})}}, began: began.Add(-c.age)}
			more <- new(proposal)
			defer time.AfterFunc(soon, func() { more <- new(proposal) }).Stop()
			defer time.AfterFunc(c.commitsIn, func() { close(last.proposals[0].done) }).Stop()
			got := gather(&proposal{encoded: forward.Encoded{Tail: make([]byte, c.size)}}, more, last)
			if waited := time.Since(began); len(got) != c.want || waited != c.waits {
				t.Errorf("%s: %d proposals after %v, want %d after %v", name, len(got), waited, c.want, c.waits)
			}
		})
	}
}
