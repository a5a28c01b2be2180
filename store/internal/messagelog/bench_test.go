package messagelog_test

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/messagelog"
)

const recordsPerCommit = 100

func openOnDisk(b *testing.B) *messagelog.Log {
	log, err := messagelog.Open(vfs.Default, b.TempDir(), 0, limits.SegmentBytes)
	check(b, err)
	b.Cleanup(func() { check(b, log.Close()) })
	return log
}

func writeCommit(b *testing.B, log *messagelog.Log, body []byte) {
	for range recordsPerCommit {
		if _, err := log.Append(body[:40], body[40:]); err != nil {
			b.Fatal(err)
		}
	}
	check(b, log.Write())
}

func BenchmarkWriteCommit(b *testing.B) {
	log, body := openOnDisk(b), make([]byte, 100)
	b.ReportAllocs()
	for b.Loop() {
		writeCommit(b, log, body)
	}
}

func BenchmarkReadCommit(b *testing.B) {
	log := openOnDisk(b)
	writeCommit(b, log, make([]byte, 100))
	b.ReportAllocs()
	for b.Loop() {
		reader := log.Reader()
		if _, err := reader.Read(1, ident.Position(recordsPerCommit), limits.PageBytes); err != nil {
			b.Fatal(err)
		}
		reader.Close()
	}
}
