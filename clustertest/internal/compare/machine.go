//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

type machine struct {
	Processor string  `json:"processor"`
	Cores     int     `json:"cores"`
	MemoryGiB float64 `json:"memory_gib"`
	Kernel    string  `json:"kernel"`
	Go        string  `json:"go"`
	// FsyncMillis is the median time of an fsync after a 4 KiB append, on the disk where the brokers keep their data.
	FsyncMillis float64 `json:"fsync_ms"`
}

func (m machine) String() string {
	return fmt.Sprintf("%s, %d cores, %.0f GiB, Linux %s, %s; a 4 KiB fsync takes %.2f ms", m.Processor, m.Cores, m.MemoryGiB, m.Kernel, m.Go, m.FsyncMillis)
}

var modelName = regexp.MustCompile(`model name\s*: (.+)`)

func describeMachine(dir string) (machine, error) {
	var name unix.Utsname
	var system unix.Sysinfo_t
	processors, err := os.ReadFile("/proc/cpuinfo")
	if err = errors.Join(err, unix.Uname(&name), unix.Sysinfo(&system)); err != nil {
		return machine{}, err
	}
	m := machine{
		Processor: runtime.GOARCH, Cores: runtime.NumCPU(), MemoryGiB: float64(system.Totalram) * float64(system.Unit) / limits.GiB,
		Kernel: unix.ByteSliceToString(name.Release[:]), Go: runtime.Version(),
	}
	if match := modelName.FindSubmatch(processors); match != nil {
		m.Processor = string(match[1])
	}
	m.FsyncMillis, err = timeFsync(dir)
	return m, err
}

func timeFsync(dir string) (millis float64, _ error) {
	file, err := os.CreateTemp(dir, "fsync")
	if err != nil {
		return 0, err
	}
	defer file.Close()
	page, times := make([]byte, 4*limits.KiB), make([]float64, 51)
	for i := range times {
		_, err := file.Write(page)
		began := time.Now()
		if err = errors.Join(err, file.Sync()); err != nil {
			return 0, err
		}
		times[i] = 1000 * time.Since(began).Seconds()
	}
	return median(times), nil
}
