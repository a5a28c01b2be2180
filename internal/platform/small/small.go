// Package small has a map for the places where there are many maps, most of them with one or two keys.
// A Go map takes over 200 bytes for its first string key.
package small

import "iter"

// maxListed is the most keys that are kept in a list. Searching that is faster than hashing a key.
const maxListed = 8

// Map takes memory in proportion to its keys. Its zero value is empty. Goroutines may read it at the same time.
type Map[K comparable, V any] struct {
	// At most one of these is not nil.
	list   []item[K, V]
	hashed map[K]V
}

type item[K comparable, V any] struct {
	value V // It comes first, because an empty last field would take a word.
	key   K
}

// Len counts the keys.
func (m *Map[K, V]) Len() int { return len(m.list) + len(m.hashed) }

// Get returns the value of a key, and whether it has one.
func (m *Map[K, V]) Get(key K) (value V, ok bool) {
	if m.hashed != nil {
		value, ok = m.hashed[key]
	} else if i := m.indexOf(key); i >= 0 {
		return m.list[i].value, true
	}
	return value, ok
}

func (m *Map[K, V]) indexOf(key K) int {
	for i := range m.list {
		if m.list[i].key == key {
			return i
		}
	}
	return -1
}

// Set adds a key, or replaces its value.
func (m *Map[K, V]) Set(key K, value V) {
	switch i := m.indexOf(key); {
	case i >= 0:
		m.list[i].value = value
	case m.hashed != nil:
		m.hashed[key] = value
	case len(m.list) < maxListed:
		m.list = append(m.list, item[K, V]{value, key})
	default:
		m.hashed = map[K]V{key: value}
		for _, listed := range m.list {
			m.hashed[listed.key] = listed.value
		}
		m.list = nil
	}
}

// Delete removes a key, and reports whether it was there. The last one frees all memory.
func (m *Map[K, V]) Delete(key K) bool {
	before := m.Len()
	if i := m.indexOf(key); i >= 0 {
		last := len(m.list) - 1
		m.list[i] = m.list[last]
		m.list[last], m.list = item[K, V]{}, m.list[:last]
	}
	delete(m.hashed, key)
	if m.Len() == 0 {
		*m = Map[K, V]{}
	}
	return m.Len() < before
}

// All yields the keys and their values, in no order. The loop may delete the key that it was given.
func (m *Map[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for i := len(m.list) - 1; i >= 0; i-- {
			if !yield(m.list[i].key, m.list[i].value) {
				return
			}
		}
		for key, value := range m.hashed {
			if !yield(key, value) {
				return
			}
		}
	}
}
