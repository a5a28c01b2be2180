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

// Rejudge corrects the verdicts on messages for a reader that an island has served. The log
// CheckRange the majority's writes before the island's, but that reader has had them the other way
// round: for it, one that the island has outranked is late, and as a value superseded.
//
// It never marks a message that the reader has had nothing newer than. Its search is bounded,
// so it may overlook one, but then a value or message that is newer still follows in the log.
func (r Reader) Rejudge(messages []*state.Message, served token.Served) error {
	sites, suspects := state.SiteLookup(r.Site), map[string][]*state.Message{}
	for _, m := range messages {
		if m.Stamp.Version <= served.Through && !sites.Served(m, served) {
			suspects[m.Topic] = append(suspects[m.Topic], m)
		}
	}
	if served.Site == 0 || len(suspects) == 0 {
		return nil
	}
	return withView(r.Store, slices.Collect(maps.Keys(suspects)), func(v *View) error {
		for _, index := range v.Indexes {
			h := heard{View: v, index: index, sites: sites, served: served, after: v.Head}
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
func (r Reader) Unheard(messages []*state.Message, served token.Served) (_ []*state.Message, err error) {
	messages = slices.DeleteFunc(messages, func(m *state.Message) bool {
		heard, failure := r.heardTwin(m, served)
		err = cmp.Or(err, failure)
		return heard
	})
	return messages, err
}

func (r Reader) heardTwin(m *state.Message, served token.Served) (bool, error) {
	if m.WillOf == nil || m.Stamp.Origin != ident.Cluster || r.Site(m.WillOf.Origin) != served.Site {
		return false, nil
	}
	twin, err := Read(r.Store, func(v *View) (schema.Twin, error) { return schema.GetTwin(v.Tables, &v.Retention, *m.WillOf) })
	return twin.Island != 0 && twin.Island <= served.Through, err
}

// unserved is what is left of a page of a replay for a reader that an island has served.
func (r Reader) unserved(items []state.Replayed, served token.Served, skipLate bool) ([]state.Replayed, error) {
	messages := make([]*state.Message, len(items))
	for i, item := range items {
		messages[i] = item.Message
	}
	err := r.Rejudge(messages, served)
	items = slices.DeleteFunc(items, func(item state.Replayed) bool {
		heard, failure := r.heardTwin(item.Message, served)
		err = cmp.Or(err, failure)
		return heard || state.SiteLookup(r.Site).Served(item.Message, served) || skipLate && item.Message.Late
	})
	return items, err
}

// heard finds the newest message and the newest value of one topic that an island has served.
// It looks only above after, since apply's own verdicts allow for what is below.
type heard struct {
	*View
	index      topics.Index
	sites      state.SiteLookup
	served     token.Served
	after      ident.Position
	needsValue bool

	latest, value ident.Stamp
}

func (h *heard) mayHave(ref state.Ref) bool {
	return ref.Position > h.after && h.sites.Served(&state.Message{Stamp: ref.Stamp}, h.served)
}

// note reports whether older messages than m can matter.
func (h *heard) note(m *state.Message) (more bool) {
	if !h.sites.Served(m, h.served) {
		return true
	}
	if m.Stamp.Compare(h.latest) > 0 {
		h.latest = m.Stamp
	}
	if m.Retain && m.Stamp.Compare(h.value) > 0 {
		h.value = m.Stamp
	}
	return h.needsValue && !m.Retain
}

// kept is nil if retention has dropped the message.
func (h *heard) kept(p ident.Position) (*state.Message, error) {
	m, err := h.Message(p)
	if errors.Is(err, state.ErrPruned) {
		return nil, nil
	}
	return m, err
}

func (h *heard) findValue() error {
	value, err := schema.GetValue(h.Tables, &h.Retention, h.index.Topic())
	if err != nil || !h.mayHave(value.Ref) {
		return err
	}
	m, err := h.kept(value.Position)
	h.note(cmp.Or(m, &state.Message{Stamp: value.Stamp, Publish: entry.Publish{Retain: true}})) // a tombstone outlives its message
	return err
}

// findLate looks among the island's messages that the majority had outranked in its turn.
func (h *heard) findLate() (err error) {
	steps := 0
	scanned := schema.ScanRefsBack(h.Tables, h.index.Topic(), h.served.Through, func(ref state.Ref) bool {
		var m *state.Message
		steps++
		if h.mayHave(ref) {
			m, err = h.kept(ref.Position)
		}
		return err == nil && (m == nil || h.note(m)) && steps < maxRewind
	})
	return errors.Join(err, scanned)
}

// findInOrder looks at the island's run of messages that were not late.
func (h *heard) findInOrder() error {
	last, err := h.lastInOrder()
	if err != nil || last == 0 {
		return err
	}
	return h.back(last, maxRewind, func(p ident.Position) (bool, error) {
		m, err := h.Message(p)
		return err == nil && h.sites(m.Stamp.Origin) == h.served.Site && h.note(m), err
	})
}

// lastInOrder finds the last of them that is old enough to have been served, by strides that double.
func (h *heard) lastInOrder() (ident.Position, error) {
	newest, err := h.index.Newest(h.Tables)
	if err != nil {
		return 0, err
	}
	tooNew := func(p ident.Position) (bool, error) {
		m, err := h.Message(p)
		return err == nil && m.Stamp.Version > h.served.Through, err
	}
	var unread []ident.Position
	stride := 1
	err = h.back(newest, longRun, func(p ident.Position) (more bool, err error) {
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
		newer, failure := tooNew(unread[i])
		err = cmp.Or(err, failure)
		return !newer
	})
	if i == len(unread) {
		return 0, err
	}
	return unread[i], err
}

// back visits the positions that were not late, among so many of the index from through down.
func (h *heard) back(through ident.Position, steps int, visit func(ident.Position) (more bool, _ error)) (err error) {
	after := max(h.after, h.Retention.Trimmed.Position)
	if through <= after {
		return nil
	}
	scanned := h.index.ScanBack(h.Tables, through, func(slot schema.Slot) (more bool) {
		more, steps = slot.Position() > after, steps-1
		if more && !slot.Late() {
			more, err = visit(slot.Position())
		}
		return more && steps > 0
	})
	return errors.Join(err, scanned)
}
