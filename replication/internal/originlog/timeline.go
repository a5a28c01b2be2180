package originlog

import (
	"sort"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// timeline is when entries were written, to a second or a thousandth of its span. It thus
// stays short however long a node is cut off.
type timeline []sample

type sample struct {
	seq ident.Seq
	at  time.Time
}

func (t *timeline) add(seq ident.Seq, at time.Time) {
	if n := len(*t); n == 0 || at.Sub((*t)[n-1].at) >= max(time.Second, at.Sub(t.start())/1000) {
		*t = append(*t, sample{seq, at})
	}
}

// above starts with the sample that covers the entry after mark.
func (t timeline) above(mark ident.Seq) timeline {
	return t[max(sort.Search(len(t), func(i int) bool { return t[i].seq > mark+1 })-1, 0):]
}

func (t timeline) start() time.Time {
	if len(t) == 0 {
		return time.Time{}
	}
	return t[0].at
}

// rebase moves the samples from a clock that reads now to the monotonic one.
func (t timeline) rebase(now time.Time) {
	for i := range t {
		t[i].at = time.Now().Add(t[i].at.Sub(now))
	}
}
