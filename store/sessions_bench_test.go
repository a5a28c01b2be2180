package store_test

import (
	"strconv"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
)

// BenchmarkSessions times what every node does for a client that connects, subscribes and leaves, in a store that
// has a million offline sessions. Clients come in no order of their ids. Run it with -benchtime 100000x.
func BenchmarkSessions(b *testing.B) {
	const stored, perCommit, prime = 1_000_000, 50, 611_953
	f, seq, version := onDisk(b), ident.Seq(1), ident.Version(0)
	apply := func(command entry.Command) {
		_, err := f.Apply(f.Head().Index+1, entry.Commit{Time: 1, Commands: []entry.Command{command}})
		check(b, err)
	}
	apply(entry.Upgrade{To: ruleset.Latest})
	epochs := map[string]ident.Epoch{}
	visit := func(clients int, name func(i int) string, connect entry.Connect) {
		for first := 0; first < clients; first += perCommit {
			batch := entry.Batch{Origin: a1, First: seq}
			for i := first; i < min(first+perCommit, clients); i++ {
				version++
				e := entry.Entry{Version: version, Client: name(i), Epoch: ident.Epoch{Version: version, Origin: a1.Incarnation}}
				if connect.Previous = epochs[e.Client]; !connect.Clean {
					epochs[e.Client] = e.Epoch
				}
				subscribe := &entry.Subscribe{Filters: []entry.Filter{{Pattern: "commands/" + e.Client, QoS: 1}}}
				for _, e.Op = range []entry.Op{&connect, subscribe, &entry.Disconnect{Expiry: connect.Expiry, DropWill: true}} {
					batch.Add(e.Append(nil))
				}
			}
			apply(batch)
			seq = batch.Last() + 1
		}
		check(b, f.Flush())
	}
	device := func(i int) string { return "device-" + strconv.Itoa(stored+i%stored) }
	visit(stored, device, entry.Connect{Expiry: entry.Never})

	known := func(int) string { return device(int(version) * prime) }
	unknown := func(i int) string { return known(i) + "-" + strconv.Itoa(int(version)/stored) }
	for _, c := range []struct {
		name    string
		client  func(int) string
		connect entry.Connect
	}{
		{"resumed", known, entry.Connect{Expiry: entry.Never}},
		{"new", unknown, entry.Connect{Expiry: entry.Never}},
		{"new-with-will", unknown, entry.Connect{Expiry: entry.Never, Will: &entry.Publish{Topic: "state", Payload: []byte("offline")}}},
		{"clean", unknown, entry.Connect{Clean: true}},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			visit(b.N, c.client, c.connect)
		})
	}
}
