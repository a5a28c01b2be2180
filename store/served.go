package store

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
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
//
// It never marks a message that the reader has had nothing newer than. Its search is bounded,
// so it may overlook one, but then a value or message that is newer still follows in the log.
func (s *Store) Rejudge(messages []*state.Message, served token.Served) error {
	sites, suspects := state.SiteLookup(s.Site), map[string][]*state.Message{}
	for _, m := range messages {
		if m.Stamp.Version <= served.Through && !sites.Served(m, served) {
			suspects[m.Topic] = append(suspects[m.Topic], m)
		}
	}
	if served.Site == 0 || len(suspects) == 0 {
		return nil
	}
	return s.readTopics(slices.Collect(maps.Keys(suspects)), func(v *view) error {
		for _, index := range v.indexes {
			h := heard{view: v, index: index, sites: sites, served: served, after: v.head}
			for _, m := range suspects[index.Topic()] {
				h.after, h.needsValue = min(h.after, m.Position), h.needsValue || m.Retain
			}
			if err := errors.Join(h.findValue(), h.findLate(), h.findInOrder()); err != nil {
				return err
			}
			for _, m := range suspects[index.Topic()] {
				m.Superseded = m.Superseded || m.Retain && m.Stamp.Compare(h.value) < 0
				m.Late = m.Late || m.Stamp.Compare(h.latest) < 0
			}
		}
		return nil
	})
}

// Unheard removes from messages the cluster's wills that a reader has had from an island.
func (s *Store) Unheard(messages []*state.Message, served token.Served) (_ []*state.Message, err error) {
	messages = slices.DeleteFunc(messages, func(m *state.Message) bool {
		heard, failure := s.heardTwin(m, served)
		err = cmp.Or(err, failure)
		return heard
	})
	return messages, err
}

func (s *Store) heardTwin(m *state.Message, served token.Served) (bool, error) {
	if m.WillOf == nil || m.Stamp.Origin != ident.Cluster || s.Site(m.WillOf.Origin) != served.Site {
		return false, nil
	}
	twin, err := read(s, nil, func(v *view) (schema.Twin, error) { return schema.GetTwin(v.tables, &v.retention, *m.WillOf) })
	return twin.Island != 0 && twin.Island <= served.Through, err
}

// unserved is what is left of a page of a replay for a reader that an island has served.
func (s *Store) unserved(items []state.Replayed, served token.Served, skipLate bool) ([]state.Replayed, error) {
	messages := make([]*state.Message, len(items))
	for i, item := range items {
		messages[i] = item.Message
	}
	err := s.Rejudge(messages, served)
	items = slices.DeleteFunc(items, func(item state.Replayed) bool {
		heard, failure := s.heardTwin(item.Message, served)
		err = cmp.Or(err, failure)
		return heard || state.SiteLookup(s.Site).Served(item.Message, served) || skipLate && item.Message.Late
	})
	return items, err
}
