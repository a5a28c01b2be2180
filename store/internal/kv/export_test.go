package kv

import "context"

// FlushMemtable and Compact do at once what Pebble does by itself when it has enough.
func (db *DB) FlushMemtable() error { return db.pebble.Flush() }

func (db *DB) Compact() error {
	return db.pebble.Compact(context.Background(), []byte{0}, []byte(flushKeys+"\xff"), false)
}
