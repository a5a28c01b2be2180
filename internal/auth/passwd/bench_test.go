package passwd

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func fileOf(users int, rest string) string {
	var text strings.Builder
	for i := range users {
		fmt.Fprintf(&text, "dev%d:%s\n", i, rest)
	}
	return text.String()
}

func liveBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkLargeFile reads and edits a file of 100,000 users.
func BenchmarkLargeFile(b *testing.B) {
	hash, _ := NewHash(PBKDF2, "secret")
	before := liveBytes()
	text := fileOf(100_000, hash.Encode())
	b.Run("parse", func(b *testing.B) {
		var f *File
		for b.Loop() {
			f, _ = Parse(text)
		}
		b.ReportMetric((liveBytes()-before)/1e6, "kept-MB")
		runtime.KeepAlive(f)
	})
	b.Run("set", func(b *testing.B) {
		for b.Loop() {
			Set(text, "dev7", hash)
		}
	})
}

// BenchmarkHashAll hashes 1,000 plain passwords.
func BenchmarkHashAll(b *testing.B) {
	text := fileOf(1000, "secret")
	for b.Loop() {
		if _, err := HashAll(text, PBKDF2); err != nil {
			b.Fatal(err)
		}
	}
}
