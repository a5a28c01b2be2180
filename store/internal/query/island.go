package query

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sort"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/topics"
)

// A client on an island gets that node's messages before they have positions, and a token.ServedByIsland says which.
// Afterwards the client reads the cluster's log from where the island began, and this file adjusts what it finds.

// Rejudge corrects the Late and Superseded flags for a client that an island has served. The log has the majority's
// writes before the island's, but that client got the island's first. So it flags each message of which the client has
// had a newer one. Its search is bounded and may miss one, but then a newer message still follows in the log.
func (r Reader) Rejudge(messages []*state.Message, served token.ServedByIsland) error {
	sites, candidates := state.SiteLookup(r.Site), map[string][]*state.Message{}
	for _, m := range messages {
		if m.Stamp.Version <= served.Through && !sites.WasServed(m, served) {
			candidates[m.Topic] = append(candidates[m.Topic], m)
		}
	}
	if served.Site == 0 || len(candidates) == 0 {
		return nil
	}
	return withView(r.Store, slices.Collect(maps.Keys(candidates)), func(v *View) error {
		for _, index := range v.Indexes {
			s := servedSearch{View: v, index: index, sites: sites, served: served, after: v.Head}
			for _, m := range candidates[index.Topic()] {
				s.after, s.needsValue = min(s.after, m.Position), s.needsValue || m.Retain
			}
			if err := errors.Join(s.findValue(), s.findLate(), s.findInOrder()); err != nil {
				return err
			}
			for _, m := range candidates[index.Topic()] {
				m.Superseded = m.Superseded || m.Retain && m.Stamp.Compare(s.newestValue) < 0
				m.Late = m.Late || m.Stamp.Compare(s.newestMessage) < 0
			}
		}
		return nil
	})
}

// Unheard removes from messages each will of the cluster's that the client has already had from an island.
func (r Reader) Unheard(messages []*state.Message, served token.ServedByIsland) (_ []*state.Message, err error) {
	messages = slices.DeleteFunc(messages, func(m *state.Message) bool {
		wasServed, readErr := r.isServedWill(m, served)
		err = cmp.Or(err, readErr)
		return wasServed
	})
	return messages, err
}

func (r Reader) isServedWill(m *state.Message, served token.ServedByIsland) (bool, error) {
	if m.WillOf == nil || m.Stamp.Origin != ident.Cluster || r.Site(m.WillOf.Origin) != served.Site {
		return false, nil
	}
	will, err := Read(r.Store, func(v *View) (schema.PublishedWill, error) {
		return schema.GetPublishedWill(v.Tables, &v.Retention, *m.WillOf)
	})
	return will.IslandVersion != 0 && will.IslandVersion <= served.Through, err
}

// dropServed removes from a page of a replay what an island has served the client, and corrects the flags of the rest.
func (r Reader) dropServed(items []state.Replayed, served token.ServedByIsland, skipLate bool) ([]state.Replayed, error) {
	messages := make([]*state.Message, len(items))
	for i, item := range items {
		messages[i] = item.Message
	}
	err := r.Rejudge(messages, served)
	items = slices.DeleteFunc(items, func(item state.Replayed) bool {
		wasServed, readErr := r.isServedWill(item.Message, served)
		err = cmp.Or(err, readErr)
		return wasServed || state.SiteLookup(r.Site).WasServed(item.Message, served) || skipLate && item.Message.Late
	})
	return items, err
}

// servedSearch finds the newest message and the newest retained value of one topic that an island has served. It looks
// only above after, since the flags that apply has set already allow for the messages below.
type servedSearch struct {
	*View
	index      topics.Index
	sites      state.SiteLookup
	served     token.ServedByIsland
	after      ident.Position
	needsValue bool

	newestMessage, newestValue ident.Stamp
}

func (s *servedSearch) mayBeServed(ref state.Ref) bool {
	return ref.Position > s.after && s.sites.WasServed(&state.Message{Stamp: ref.Stamp}, s.served)
}

// consider takes m into account if it was served, and reports whether older messages can still matter.
func (s *servedSearch) consider(m *state.Message) (more bool) {
	if !s.sites.WasServed(m, s.served) {
		return true
	}
	if m.Stamp.Compare(s.newestMessage) > 0 {
		s.newestMessage = m.Stamp
	}
	if m.Retain && m.Stamp.Compare(s.newestValue) > 0 {
		s.newestValue = m.Stamp
	}
	return s.needsValue && !m.Retain
}

// messageIfKept returns nil if retention has dropped the message.
func (s *servedSearch) messageIfKept(p ident.Position) (*state.Message, error) {
	m, err := s.Message(p)
	if errors.Is(err, state.ErrPruned) {
		return nil, nil
	}
	return m, err
}

func (s *servedSearch) findValue() error {
	value, err := schema.GetValue(s.Tables, &s.Retention, s.index.Topic())
	if err != nil || !s.mayBeServed(value.Ref) {
		return err
	}
	m, err := s.messageIfKept(value.Position)
	s.consider(cmp.Or(m, &state.Message{Stamp: value.Stamp, Publish: entry.Publish{Retain: true}})) // A tombstone outlives its message.
	return err
}

// findLate searches the island's messages that were logged as late, because the majority had newer ones.
func (s *servedSearch) findLate() (err error) {
	steps := 0
	scanned := schema.ScanRefsBack(s.Tables, s.index.Topic(), s.served.Through, func(ref state.Ref) bool {
		var m *state.Message
		steps++
		if s.mayBeServed(ref) {
			m, err = s.messageIfKept(ref.Position)
		}
		return err == nil && (m == nil || s.consider(m)) && steps < maxRewind
	})
	return errors.Join(err, scanned)
}

// findInOrder searches the island's run of messages that were not late.
func (s *servedSearch) findInOrder() error {
	last, err := s.lastInOrder()
	if err != nil || last == 0 {
		return err
	}
	return s.visitBackward(last, maxRewind, func(p ident.Position) (bool, error) {
		m, err := s.Message(p)
		return err == nil && s.sites(m.Stamp.Origin) == s.served.Site && s.consider(m), err
	})
}

// lastInOrder finds the last message that was not late and is old enough to have been served, in doubling strides.
func (s *servedSearch) lastInOrder() (ident.Position, error) {
	newest, err := s.index.Newest(s.Tables)
	if err != nil {
		return 0, err
	}
	tooNew := func(p ident.Position) (bool, error) {
		m, err := s.Message(p)
		return err == nil && m.Stamp.Version > s.served.Through, err
	}
	var unread []ident.Position
	stride := 1
	err = s.visitBackward(newest, longRun, func(p ident.Position) (more bool, err error) {
		unread = append(unread, p)
		if len(unread) < stride {
			return true, nil
		}
		if more, err = tooNew(p); more {
			unread, stride = unread[:0], 2*stride
		}
		return more, err
	})
	i := sort.Search(len(unread), func(i int) bool {
		newer, readErr := tooNew(unread[i])
		err = cmp.Or(err, readErr)
		return !newer
	})
	if i == len(unread) {
		return 0, err
	}
	return unread[i], err
}

// visitBackward goes back from through over at most steps slots of the index, and visits those that are not late.
func (s *servedSearch) visitBackward(through ident.Position, steps int, visit func(ident.Position) (more bool, _ error)) (err error) {
	after := max(s.after, s.Retention.Trimmed.Position)
	if through <= after {
		return nil
	}
	scanned := s.index.ScanBack(s.Tables, through, func(slot schema.Slot) (more bool) {
		more, steps = slot.Position() > after, steps-1
		if more && !slot.Late() {
			more, err = visit(slot.Position())
		}
		return more && steps > 0
	})
	return errors.Join(err, scanned)
}
