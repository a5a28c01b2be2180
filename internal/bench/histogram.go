package bench

import (
	"math"
	"math/bits"
	"time"
)

const (
	columnBits = 7
	columns    = 1 << columnBits
)

// histogram records durations to within 0.4%. Each power of two has a row of equal buckets, which is allocated on first use.
type histogram struct {
	rows    [64 - columnBits]*[columns]uint64
	count   uint64
	longest time.Duration
}

func (h *histogram) add(d time.Duration) {
	nanos := uint64(max(d, 0))
	row := max(bits.Len64(nanos)-columnBits, 0)
	h.row(row)[nanos>>max(row-1, 0)%columns]++
	h.count++
	h.longest = max(h.longest, d)
}

func (h *histogram) row(i int) *[columns]uint64 {
	if h.rows[i] == nil {
		h.rows[i] = new([columns]uint64)
	}
	return h.rows[i]
}

func (h *histogram) merge(other *histogram) {
	for i, row := range &other.rows {
		if row == nil {
			continue
		}
		for column, n := range row {
			h.row(i)[column] += n
		}
	}
	h.count += other.count
	h.longest = max(h.longest, other.longest)
}

// quantile returns the middle of the bucket that holds the q-quantile.
func (h *histogram) quantile(q float64) time.Duration {
	rank, seen := uint64(math.Ceil(q*float64(h.count))), uint64(0)
	for i, row := range &h.rows {
		if row == nil {
			continue
		}
		for column, n := range row {
			seen += n
			if seen < rank {
				continue
			}
			if i == 0 {
				return time.Duration(column)
			}
			width := time.Duration(1) << (i - 1)
			return min(time.Duration(columns+column)*width+width/2, h.longest)
		}
	}
	return 0
}

func (h *histogram) percentiles() *Percentiles {
	if h.count == 0 {
		return nil
	}
	at := func(q float64) float64 { return millis(h.quantile(q)) }
	return &Percentiles{P50: at(0.5), P90: at(0.9), P99: at(0.99), P999: at(0.999), Max: millis(h.longest)}
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
