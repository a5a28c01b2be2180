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

// IsShrunk reports whether the session has given up its work.
func (s *Session) IsShrunk() bool { return s.work == nil }
