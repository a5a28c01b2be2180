package session

// Waiting is the deliveries that have begun and are held back for a commit.
func (s *Session) Waiting() []Delivery {
	s.expand()
	deliveries := make([]Delivery, len(s.held.deliveries))
	for i, p := range s.held.deliveries {
		deliveries[i] = p.Delivery
	}
	return deliveries
}
