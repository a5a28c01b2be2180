package rules_test

import (
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/messagelog"
	"github.com/braidmq/braidmq/store/internal/rules"
	"github.com/braidmq/braidmq/store/internal/topics"
)

// countedTables counts the lookups of keys that are not there, which only Pebble can answer.
type countedTables struct {
	*kv.DB
	misses int
	// beforeRead can fail a read.
	beforeRead func() error
}

func (c *countedTables) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	if err := c.beforeRead(); err != nil {
		return err
	}
	return c.DB.Scan(prefix, from, visit)
}

func (c *countedTables) Get(key []byte) ([]byte, error) {
	if err := c.beforeRead(); err != nil {
		return nil, err
	}
	value, err := c.DB.Get(key)
	if value == nil {
		c.misses++
	}
	return value, err
}

// fixture is a Machine on real tables and a real log, in memory. It fails the test at any error.
type fixture struct {
	*rules.Machine
	t      testing.TB
	tables *countedTables
}

func newFixture(t testing.TB) *fixture {
	f, fs := &fixture{t: t}, vfs.NewMem()
	db, err := kv.OpenScratch(fs, "/tables", slog.New(slog.DiscardHandler), new(disk.Health))
	f.check(err)
	t.Cleanup(func() { f.check(db.Close()) })
	log, err := messagelog.Open(fs, "/log", 0, limits.SegmentBytes)
	f.check(err)
	t.Cleanup(func() { f.check(log.Close()) })
	f.tables = &countedTables{DB: db, beforeRead: func() error { return nil }}
	f.Machine, err = rules.New(f.tables, topics.New(db, limits.MiB), log)
	f.check(err)
	return f
}

func (f *fixture) check(err error) {
	if err != nil {
		f.t.Helper()
		f.t.Fatal(err)
	}
}

func (f *fixture) apply(command entry.Command) {
	_, err := f.Apply(f.Head().Index+1, entry.Commit{Commands: []entry.Command{command}})
	f.check(err)
}
