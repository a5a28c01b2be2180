package store

import (
	"errors"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

var errSessionMoved = errors.New("the connection lost its session before its subscriptions were read: try again")

// SubscriptionsOf reads those of a connection whose session is Unlisted, and fails if the connection has ended.
// Only the connection changes them, so until it appends an entry they are as its connect found them.
func (s *Store) SubscriptionsOf(client string, connection ident.Epoch) ([]state.Subscription, error) {
	var holds bool
	subscriptions, err := read(s, nil, func(v *view) ([]state.Subscription, error) {
		session, err := schema.GetSession(v.tables, client)
		if holds = session.Connected && session.Epoch == connection; err != nil || !holds {
			return nil, err
		}
		return schema.Subscriptions(v.tables, client)
	})
	if err == nil && !holds {
		err = errSessionMoved
	}
	return subscriptions, err
}

// CountSubscriptions counts those of a client's session, up to limit.
func (s *Store) CountSubscriptions(client string, limit int) (int, error) {
	return read(s, nil, func(v *view) (int, error) {
		patterns, err := schema.Patterns(v.tables, client, limit)
		return len(patterns), err
	})
}
