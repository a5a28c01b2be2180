package store

import (
	"slices"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/token"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Site tells which node an origin is a run of. It is zero if the origin is unknown.
func (s *Store) Site(incarnation ident.Incarnation) ident.Site {
	if site, ok := s.sites.Load(incarnation); ok {
		return site.(ident.Site)
	}
	o := s.Origin(incarnation)
	if o.Node == "" {
		return 0
	}
	s.sites.Store(incarnation, ident.SiteOf(o.Node))
	return ident.SiteOf(o.Node)
}

// Rejudge corrects the verdicts on messages for a reader that an island has served. The log
// has the majority's writes before the island's, but that reader has had them the other way
// round: for it, one that the island has outranked is late, and as a value superseded.
func (s *Store) Rejudge(messages []*state.Message, served token.Served) error {
	var suspects []*state.Message
	for _, m := range messages {
		if m.Stamp.Version < served.Through && s.Site(m.Stamp.Origin) != served.Site {
			suspects = append(suspects, m)
		}
	}
	if len(suspects) == 0 {
		return nil
	}
	_, err := read(s, nil, func(v *view) (none struct{}, _ error) {
		type record struct{ newest, value ident.Stamp }
		records := map[string]record{}
		for _, m := range suspects {
			r, known := records[m.Topic]
			if !known {
				value, err := schema.GetValue(v.tables, &v.retention, m.Topic)
				if err != nil {
					return none, err
				}
				s.mu.Lock()
				newest, err := s.topics.Newest(m.Topic)
				if s.mu.Unlock(); err != nil {
					return none, err
				}
				r = record{newest.Stamp, value.Stamp}
				records[m.Topic] = r
			}
			outranked := func(by ident.Stamp) bool { return m.Stamp.Compare(by) < 0 && s.Site(by.Origin) == served.Site }
			m.Superseded = m.Superseded || m.Retain && outranked(r.value)
			m.Late = m.Late || outranked(r.newest) || outranked(r.value)
		}
		return none, nil
	})
	return err
}

// unserved is what is left of a page of a replay for a reader that an island has served.
func (s *Store) unserved(items []state.Replayed, served token.Served, skipLate bool) ([]state.Replayed, error) {
	messages := make([]*state.Message, len(items))
	for i, item := range items {
		messages[i] = item.Message
	}
	err := s.Rejudge(messages, served)
	return slices.DeleteFunc(items, func(item state.Replayed) bool {
		return state.Sites(s.Site).Served(item.Message, served) || skipLate && item.Message.Late
	}), err
}
