package store

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// PayloadPart reads on in the payload at p, of which left bytes remain.
// It returns a page at most, unchecked, since a record's checksum covers only the whole. Of a
// message that has been carried over it returns all that is left, since that can only be read whole.
func (s *Store) PayloadPart(p ident.Position, left int) ([]byte, error) {
	return read(s, nil, func(v *view) ([]byte, error) {
		if p > v.retention.Trimmed.Position {
			if err := v.reaches(p); err != nil {
				return nil, err
			}
			part := make([]byte, min(left, limits.PageBytes))
			return part, v.log.ReadFromEnd(p, left, part)
		}
		m, err := v.message(p)
		if err != nil {
			return nil, err
		} else if left > len(m.Payload) {
			return nil, fmt.Errorf("the payload at position %d has fewer than %d bytes", p, left)
		}
		return m.Payload[len(m.Payload)-left:], nil
	})
}
