package originlog

import (
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// commitTimer has the first entries of the batches that are not yet applied. A node that is cut
// off times only the oldest.
type commitTimer []sample

func (s *commitTimer) start(seq ident.Seq, at time.Time) {
	if len(*s) < limits.TimedBatches {
		*s = append(*s, sample{seq, at})
	}
}

func (s *commitTimer) stop(mark ident.Seq, latency *meter.Latency) {
	n := 0
	for ; n < len(*s) && (*s)[n].seq <= mark; n++ {
		latency.Since((*s)[n].at)
	}
	*s = slices.Delete(*s, 0, n)
}
