package session

// Waiting is the deliveries that have begun and are held back for a commit.
func (s *Session) Waiting() []Delivery {
	deliveries := make([]Delivery, len(s.outbox.parcels))
	for i, p := range s.outbox.parcels {
		deliveries[i] = p.Delivery
	}
	return deliveries
}
