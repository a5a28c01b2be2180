package store

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// WillTopic returns the topic of the will that one connection of a client has left. It returns ""
// if that will has been published, dropped or replaced.
func (s *Store) WillTopic(client string, of ident.Epoch) (string, error) {
	return read(s, nil, func(v *view) (string, error) {
		session, err := schema.GetSession(v.tables, client)
		if err != nil || session.Epoch != of || !session.Will.Armed {
			return "", err
		}
		will, err := schema.GetWill(v.tables, client)
		if err != nil {
			return "", err
		}
		return will.Topic, nil
	})
}
