package host

import (
	"io/fs"
	"os"
	"path"
	"runtime/debug"
	"strconv"
	"strings"
)

// assumedMemory stands in where the system does not tell how much it has.
const assumedMemory = 4 << 30

// Memory returns how many bytes this process may use: the least of the machine's memory, the limits of its control
// groups, and GOMEMLIMIT. Only Linux tells the first two, and elsewhere the machine is taken to have 4 GiB.
func Memory() int64 { return min(memoryIn(os.DirFS("/")), debug.SetMemoryLimit(-1)) }

func memoryIn(root fs.FS) int64 {
	// after returns the word that follows label in a file, or nothing if either is missing.
	after := func(file, label string) string {
		text, _ := fs.ReadFile(root, file)
		_, rest, _ := strings.Cut(string(text), label)
		for word := range strings.FieldsSeq(rest) {
			return word
		}
		return ""
	}
	memory := int64(assumedMemory)
	if kib, err := strconv.ParseInt(after("proc/meminfo", "MemTotal:"), 10, 64); err == nil {
		memory = kib << 10
	}
	// The first file is that of a container under version 1 of control groups. Under version 2, each ancestor's limit counts.
	limitFiles := []string{"sys/fs/cgroup/memory/memory.limit_in_bytes", "sys/fs/cgroup/memory.max"}
	for group := path.Join("/", after("proc/self/cgroup", "0::")); group != "/"; group = path.Dir(group) {
		limitFiles = append(limitFiles, path.Join("sys/fs/cgroup", group, "memory.max"))
	}
	for _, file := range limitFiles {
		if limit, err := strconv.ParseInt(after(file, ""), 10, 64); err == nil {
			memory = min(memory, limit)
		}
	}
	return memory
}
