package originlog

import (
	"fmt"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/fair"
)

// BenchmarkAppend takes QoS 1 publishes through a log in memory, from the append to the acknowledgement.
func BenchmarkAppend(b *testing.B) {
	for _, c := range []struct{ size, perBatch int }{{64, 1}, {64, 32}, {256, 32}, {20_000, 1}} {
		b.Run(fmt.Sprintf("%dB/%d", c.size, c.perBatch), func(b *testing.B) {
			l, e, ctx := InMemory(origin, stoppedClock()), publish(strings.Repeat("x", c.size)), b.Context()
			var writer fair.Account
			b.ReportAllocs()
			for n := 1; b.Loop(); n++ {
				if err := l.AppendFor(ctx, &writer, e, func() {}); err != nil {
					b.Fatal(err)
				}
				for n%c.perBatch == 0 && l.Queued() > 0 {
					batch, _ := l.Next(false)
					l.Applied(batch.Last(), nil)
				}
			}
		})
	}
}
