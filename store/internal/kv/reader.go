package kv

import "bytes"

// Reader reads the layers and Pebble as one.
type Reader struct {
	active, frozen *layer
	// limit hides the later writes of the active layer.
	limit offset
	base  *base
	dir   string
}

func newReader(b *base, dir string) Reader {
	return Reader{active: newLayer(), frozen: newLayer(), limit: allWrites, base: b, dir: dir}
}

// View is a Reader that later writes do not change. Any goroutine may read it while another uses the DB.
type View struct{ Reader }

// View returns the present state, without copying it. The caller closes it.
func (db *DB) View() View {
	v := View{db.Reader}
	v.limit = db.active.end()
	return v.Clone()
}

// Flushed returns the state as of the last flush. It may run beside any method but Close.
func (db *DB) Flushed() View { return View{newReader(newBase(db.pebble), db.dir)} }

// Clone returns a view of the same state, which is closed separately.
func (v View) Clone() View {
	v.base.users.Add(1)
	return v
}

// Close releases the view.
func (v View) Close() { v.base.release() }

// Get returns the value of key, or nil. The caller must not change it.
func (r Reader) Get(key []byte) ([]byte, error) {
	if value, written := r.active.get(key, r.limit); written {
		return value, nil
	}
	if value, written := r.frozen.get(key, allWrites); written {
		return value, nil
	}
	value, err := r.base.get(key)
	return value, readError(r.dir, err)
}

// Scan visits, in order, the keys that start with prefix and are not below from, until visit returns false. The arguments
// of visit are valid only during its call.
func (r Reader) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	return r.ScanBelow(prefix, from, nil, visit)
}

// ScanBelow is Scan for the keys less than below, which is nil or starts with prefix. A visit that stops at that key
// would cost more, because the scan would first pass all the deleted keys that follow.
func (r Reader) ScanBelow(prefix, from, below []byte, visit func(key, value []byte) bool) error {
	if bytes.Compare(from, prefix) < 0 {
		from = prefix
	}
	if below == nil {
		below = prefixEnd(prefix)
	}
	if below != nil && bytes.Compare(from, below) >= 0 {
		return nil
	}
	return r.scan(span{from: from, end: below}, visit)
}

// ScanBack is Scan in reverse, for the keys less than below, which is nil or starts with prefix. The prefix must have a
// byte other than 0xff.
func (r Reader) ScanBack(prefix, below []byte, visit func(key, value []byte) bool) error {
	if below == nil {
		below = prefixEnd(prefix)
	}
	return r.scan(span{from: prefix, end: below, back: true}, visit)
}

// scan merges the keys in Pebble with those in memory. Where both have a key, memory wins.
func (r Reader) scan(s span, visit func(key, value []byte) bool) (err error) {
	if len(s.from) == 0 {
		s.from = nil // Under the race detector, Pebble panics on a bound that is empty but not nil.
	}
	if s.end == nil {
		s.end = []byte(flushKeys)
	}
	disk, err := r.base.takeIterator(s.from, s.end)
	if err != nil {
		return err
	}
	defer func() { err = readError(r.dir, r.base.returnIterator(disk, err)) }()

	first, step := disk.First, disk.Next
	if s.back {
		first, step = disk.Last, disk.Prev
	}
	onDisk, memory := first(), newLayerPair(s, r.active, r.limit, r.frozen)
	key, value := memory.next()
	for (onDisk || key != nil) && disk.Error() == nil {
		if onDisk && (key == nil || s.compare(disk.Key(), key) < 0) {
			stored, err := disk.ValueAndErr()
			if err != nil || !visit(disk.Key(), stored) {
				return err
			}
			onDisk = step()
			continue
		}
		if onDisk && bytes.Equal(disk.Key(), key) {
			onDisk = step()
		}
		if value != nil && !visit(key, value) {
			return nil
		}
		key, value = memory.next()
	}
	return nil
}

// prefixEnd returns the lowest key above all that start with prefix, or nil if there is none.
func prefixEnd(prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			return append(bytes.Clone(prefix[:i]), prefix[i]+1)
		}
	}
	return nil
}
