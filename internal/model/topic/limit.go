package topic

import (
	"fmt"
	"strings"
)

// Limit is a node's bound on names and filters, within MQTT's own. Zero means none.
type Limit struct{ Bytes, Levels int }

// Check says which bound a name or a filter is past, if any.
func (l Limit) Check(text string) error {
	switch {
	case l.Bytes > 0 && len(text) > l.Bytes:
		return fmt.Errorf("a topic of %d bytes is over the limit of %d (--max-topic-length)", len(text), l.Bytes)
	case l.Levels > 0 && len(text) >= l.Levels && Levels(text) > l.Levels:
		return fmt.Errorf("a topic of %d levels is over the limit of %d (--max-topic-levels)", Levels(text), l.Levels)
	}
	return nil
}

// Levels counts those of a name or a filter.
func Levels(text string) int { return strings.Count(text, "/") + 1 }
