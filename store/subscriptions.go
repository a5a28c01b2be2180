package store

import "github.com/braidmq/braidmq/store/internal/schema"

// CountSubscriptions counts those of a client's session, up to limit.
func (s *Store) CountSubscriptions(client string, limit int) (int, error) {
	return read(s, nil, func(v *view) (int, error) {
		patterns, err := schema.Patterns(v.tables, client, limit)
		return len(patterns), err
	})
}
