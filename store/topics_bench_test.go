package store_test

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// BenchmarkTopics applies messages to a store on disk, with the flushes that Raft's snapshots would cause. Run it with
// -cpu 1, so that the time includes flushes and compactions, and with -benchtime 3000000x or more.
func BenchmarkTopics(b *testing.B) {
	for _, c := range []struct {
		name           string
		topics, inARow int
		retain         bool
		payloadBytes   int
	}{
		{"busy", 100, 16, false, 256},
		{"retained=1e3", 1e3, 1, true, 64},
		{"retained=1e6", 1e6, 1, true, 64},
		{"retained=1e7", 1e7, 1, true, 64},
	} {
		b.Run(c.name, func(b *testing.B) {
			const perCommit = 800
			f, p := onDisk(b), &entry.Publish{QoS: 1, Retain: c.retain, Payload: make([]byte, c.payloadBytes)}
			f.commit(entry.Upgrade{To: ruleset.Latest})
			next, sinceFlush := entry.Batch{Origin: a1, First: 1}, 0
			var encoded, name []byte
			write := func(topic int) {
				name = hex.AppendEncode(append(name[:0], "device-"...), binary.BigEndian.AppendUint32(make([]byte, 0, 4), uint32(topic)*0x9e3779b1))
				p.Topic = string(append(name, "/state"...))
				encoded = entry.Entry{Version: ident.Version(next.First) + ident.Version(next.Count), Client: "device", Op: p}.Append(encoded[:0])
				next.Add(encoded)
				if next.Count < perCommit {
					return
				}
				_, err := f.Apply(f.Head().Index+1, entry.Commit{Time: 1, Commands: []entry.Command{next}})
				check(b, err)
				if sinceFlush += len(next.Body); sinceFlush > limits.SnapshotBytes {
					sinceFlush = 0
					f.FlushSoon()
				}
				next = entry.Batch{Origin: a1, First: next.Last() + 1, Body: next.Body[:0]}
			}
			for topic := range c.topics {
				write(topic)
			}
			b.ReportAllocs()
			for n, topic := 0, 0; b.Loop(); n++ {
				if n%c.inARow == 0 {
					topic = rand.IntN(c.topics)
				}
				write(topic)
			}
		})
	}
}
