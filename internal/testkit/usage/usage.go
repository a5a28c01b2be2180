// Package usage reads how much CPU time and memory a process uses, for tests and
// benchmarks. It works on Linux alone.
package usage

import "time"

// Usage is what one process has used so far, or several together.
type Usage struct {
	CPU time.Duration
	// Resident is in bytes. Private is that without the pages of files, such as the program,
	// which the kernel can take back.
	Resident, Private int64
}

// Plus sums two usages.
func (u Usage) Plus(v Usage) Usage {
	return Usage{u.CPU + v.CPU, u.Resident + v.Resident, u.Private + v.Private}
}
