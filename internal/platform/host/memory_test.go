package host

import (
	"testing"
	"testing/fstest"
)

func TestMemoryIsTheLeastOfTheLimits(t *testing.T) {
	root := fstest.MapFS{}
	for _, step := range []struct {
		file, text string
		want       int64
	}{
		{"proc/self/cgroup", "0::/system.slice/braidmq.service\n", assumedMemory},
		{"proc/meminfo", "MemTotal:       16777216 kB\nMemFree: 1 kB\n", 16 << 30},
		{"sys/fs/cgroup/system.slice/braidmq.service/memory.max", "max\n", 16 << 30},
		{"sys/fs/cgroup/other.slice/memory.max", "1\n", 16 << 30},
		{"sys/fs/cgroup/system.slice/memory.max", "3000\n", 3000},
		{"sys/fs/cgroup/memory.max", "2000\n", 2000},
		{"sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n", 1000},
	} {
		root[step.file] = &fstest.MapFile{Data: []byte(step.text)}
		if got := memoryIn(root); got != step.want {
			t.Errorf("with %s, the memory is %d, want %d", step.file, got, step.want)
		}
	}
}
