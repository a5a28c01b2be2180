package originlog

import (
	"slices"
	"sort"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// sample is the time at which an entry was appended.
type sample struct {
	seq ident.Seq
	at  time.Time
}

// timeline says when entries were appended, to within a second or a thousandth of its span. It thus
// stays short however long a node is cut off.
type timeline []sample

func (t *timeline) add(seq ident.Seq, at time.Time) {
	if n := len(*t); n == 0 || at.Sub((*t)[n-1].at) >= max(time.Second, at.Sub(t.start())/1000) {
		*t = append(*t, sample{seq, at})
	}
}

// above returns the part of the timeline that covers the entries above a seq.
func (t timeline) above(seq ident.Seq) timeline {
	return t[max(sort.Search(len(t), func(i int) bool { return t[i].seq > seq+1 })-1, 0):]
}

func (t timeline) start() time.Time {
	if len(t) == 0 {
		return time.Time{}
	}
	return t[0].at
}

// rebase converts samples that were taken from versions to the monotonic clock. now is the present
// time by the clock of those versions.
func (t timeline) rebase(now time.Time) {
	for i := range t {
		t[i].at = time.Now().Add(t[i].at.Sub(now))
	}
}

// commitTimer measures the time from append to apply, for the first entry of each batch. It is bounded,
// so a node that is cut off times only its oldest batches.
type commitTimer []sample

func (t *commitTimer) start(seq ident.Seq, at time.Time) {
	if len(*t) < limits.TimedBatches {
		*t = append(*t, sample{seq, at})
	}
}

func (t *commitTimer) stop(applied ident.Seq, latency *meter.Latency) {
	n := 0
	for ; n < len(*t) && (*t)[n].seq <= applied; n++ {
		latency.Since((*t)[n].at)
	}
	*t = slices.Delete(*t, 0, n)
}
