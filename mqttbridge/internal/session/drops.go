package session

import "github.com/braidmq/braidmq/internal/model/stats"

// drop returns the delivery of nothing. That needs no room in the window, so its
// message is passed at once, and counted once.
func (s *Session) drop(why stats.Drop) Delivery {
	if s.conn.Dropped != nil {
		s.conn.Dropped[why].Add(1)
	}
	return Delivery{}
}
