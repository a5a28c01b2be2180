package rules_test

import (
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/rules"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/seglog"
	"github.com/braidmq/braidmq/store/internal/topics"
)

// countedTables counts the looks for keys that are not there, which only Pebble can answer.
type countedTables struct {
	*kv.DB
	misses int
}

func (c *countedTables) Get(key []byte) ([]byte, error) {
	value, err := c.DB.Get(key)
	if value == nil {
		c.misses++
	}
	return value, err
}

func TestClaimHoldsEachMessageOnceWithoutALookForEach(t *testing.T) {
	const messages = 100
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	fs := vfs.NewMem()
	db, err := kv.OpenScratch(fs, "/tables", slog.New(slog.DiscardHandler), new(disk.Health))
	must(err)
	defer db.Close()
	log, err := seglog.Open(fs, "/log", 0, limits.SegmentBytes)
	must(err)
	defer log.Close()
	tables := &countedTables{DB: db}
	m, err := rules.New(tables, topics.New(db), log)
	must(err)
	apply := func(command entry.Command) {
		_, err := m.Apply(m.Head().Index+1, entry.Commit{Commands: []entry.Command{command}})
		must(err)
	}
	claim := func(client string, keep []ident.Position) {
		apply(entry.Sweep{Owed: []entry.OwedMessages{{Owner: entry.Owner{Name: client}, Keep: keep}}})
	}

	batch := entry.Batch{Origin: ident.Origin{Node: "a", Incarnation: 1}, First: 1}
	for _, client := range []string{"first", "second"} {
		batch.Add(entry.Entry{Client: client, Epoch: ident.Epoch{Version: 1}, Op: &entry.Connect{Expiry: entry.Never}}.Append(nil))
	}
	var all []ident.Position
	for p := range ident.Position(messages) {
		batch.Add(entry.Entry{Version: 2, Op: &entry.Publish{Topic: "t", QoS: 1}}.Append(nil))
		all = append(all, p+1)
	}
	apply(batch)
	apply(entry.Floor{To: m.Retention().Tail})
	claim("first", all)

	tables.misses = 0
	claim("second", []ident.Position{messages, 50, 1, 50})
	claim("second", all)
	if tables.misses > 0 {
		t.Errorf("%d holds took %d looks in vain", messages, tables.misses)
	}
	if s, err := schema.GetSession(db, "second"); err != nil || s.CarriedOver.Count != messages {
		t.Errorf("the session holds %d messages (%v), want %d", s.CarriedOver.Count, err, messages)
	}
}
