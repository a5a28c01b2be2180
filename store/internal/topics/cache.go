package topics

import (
	"bytes"
	"hash/maphash"

	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// After every missesPerLoad misses, the cache loads the next rowsPerLoad rows in key order. That takes less time than
	// those misses did, and fills the cache long before each topic has been written once.
	missesPerLoad = 64
	rowsPerLoad   = 1024
)

// rowCache saves reading a quiet topic's rows from Pebble. It always agrees with the tables, so it changes no result. It
// has no pointers, and so costs the garbage collector nothing.
type rowCache struct {
	db      schema.Reader
	seeds   [2]maphash.Seed
	entries entryTable
	misses  int
	// unloaded are the tables that have not been loaded to their end, and nextKey is where the first of them goes on.
	unloaded, nextKey []byte
	// overflowed means that an entry has been dropped for lack of space.
	overflowed bool
}

func newRowCache(db schema.Reader, maxBytes int64) *rowCache {
	const fewestShardEntries = 2 // One is always unused.
	return &rowCache{
		db: db, seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, unloaded: schema.RowTables,
		entries: entryTable{maxShardEntries: max(int(maxBytes/shards/entryBytes), fewestShardEntries)},
	}
}

// highHash is the first part of a name's hash, which hash completes.
func (c *rowCache) highHash(topic string) uint64 { return maphash.String(c.seeds[0], topic) }

func (c *rowCache) hash(topic string, high uint64) nameHash {
	rest := maphash.String(c.seeds[1], topic)
	return nameHash{high, uint32(rest), uint32(rest>>32) % shards}
}

// get returns a topic's rows, which are valid until the next call of get or set.
func (c *rowCache) get(topic string, hash nameHash) (schema.Rows, error) {
	switch e := c.entries.get(hash); {
	case e != nil && e.form&^formLength == formValue:
		return schema.Rows{Value: e.row[:e.form&formLength]}, nil
	case e != nil && e.form&^formLength == formNewest:
		return schema.Rows{Newest: e.row[:e.form&formLength]}, nil
	case e != nil || c.overflowed:
	case len(c.unloaded) == 0: // The cache has every topic, so this one is new.
		return schema.Rows{}, nil
	default:
		c.misses++
		if c.misses%missesPerLoad == 0 {
			if err := c.loadMore(); err != nil {
				return schema.Rows{}, err
			}
		}
	}
	return schema.GetRows(c.db, topic)
}

// set must be told of every change to a topic's rows.
func (c *rowCache) set(hash nameHash, rows schema.Rows) {
	form, row := uint8(formStored), []byte(nil)
	switch fits := len(rows.Newest)+len(rows.Value) <= len(entry{}.row); {
	case rows.Newest == nil && rows.Value == nil:
		c.entries.delete(hash)
		return
	case fits && rows.Newest == nil:
		form, row = formValue, rows.Value
	case fits && rows.Value == nil:
		form, row = formNewest, rows.Newest
	}
	if dropped := c.entries.set(hash, form, row); dropped {
		c.overflowed = true
	}
}

func (c *rowCache) loadMore() error {
	from, left := c.nextKey, rowsPerLoad
	c.nextKey = nil
	err := c.db.Scan(c.unloaded[:1], from, func(key, value []byte) bool {
		if left == 0 || c.overflowed {
			c.nextKey = bytes.Clone(key)
			return false
		}
		left--
		topic, row, _ := schema.RowOf(key, value)
		hash := c.hash(string(topic), c.highHash(string(topic)))
		if c.entries.get(hash) != nil {
			return true
		}
		if row.Value != nil && !row.IsJoined() {
			row.Newest = value // The topic may have another row, so its entry must send get to the tables.
		}
		c.set(hash, row)
		return true
	})
	if err == nil && c.nextKey == nil {
		c.unloaded = c.unloaded[1:]
	}
	return err
}
