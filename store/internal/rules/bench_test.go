package rules_test

import (
	"fmt"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// BenchmarkApply applies commits in which each of 100 clients with a session has the same entries.
func BenchmarkApply(b *testing.B) {
	const clients = 100
	origin := ident.Origin{Node: "a", Incarnation: 1}
	epoch := ident.Epoch{Version: 1, Origin: origin.Incarnation}
	batchOf := func(ops ...entry.Op) entry.Batch {
		batch := entry.Batch{Origin: origin, First: 1}
		for i := range clients {
			for _, op := range ops {
				batch.Add(entry.Entry{Version: 2, Client: fmt.Sprint("device", i), Epoch: epoch, Op: op}.Append(nil))
			}
		}
		return batch
	}
	setup := batchOf(&entry.Connect{Expiry: entry.Never}, &entry.Subscribe{Filters: []entry.Filter{{Pattern: "t", QoS: 1}}})
	for name, batch := range map[string]entry.Batch{
		"publish":  batchOf(&entry.Publish{Topic: "t", QoS: 1, AwaitsQuorum: true, Payload: []byte("21.5")}),
		"progress": batchOf(&entry.Progress{Cursor: 1, Inflight: []entry.Inflight{{Position: 1, ID: 1}}}),
		"resume":   batchOf(&entry.Disconnect{Expiry: entry.Never}, &entry.Connect{Previous: epoch, Expiry: entry.Never}),
	} {
		b.Run(name, func(b *testing.B) {
			f := newFixture(b)
			f.apply(setup)
			batch.First = setup.Last() + 1
			b.ReportAllocs()
			for b.Loop() {
				f.apply(batch)
				batch.First = batch.Last() + 1
			}
		})
	}
}
