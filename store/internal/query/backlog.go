package query

import (
	"fmt"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// Looking up one filter takes as long as scanning messagesPerLookup messages, or bytesPerLookup bytes, of the log.
	messagesPerLookup = 8
	bytesPerLookup    = 16 * limits.KiB
	// fewLanes is the most lanes for which looking up each is cheaper than also reading other members' messages.
	fewLanes = 16
)

// Backlog returns the first page of the messages that match any of filters, above after and up to through. A page may
// be empty, but its Through always advances. It fails with state.ErrPruned if after is below the start of the log.
func (r Reader) Backlog(filters []string, after, through ident.Position) (state.LogPage, error) {
	if len(filters) == 0 || after >= through {
		return state.LogPage{Through: through}, nil
	}
	var wanted topic.Index[struct{}]
	for _, filter := range filters {
		wanted.Set(filter, struct{}{})
		r.Turn.Yield()
	}
	if len(filters) > filtersPerView {
		// First scan the log for as long as the lookups would take, since that may well fill the page.
		end, err := Read(r.Store, func(v *View) (ident.Position, error) {
			if err := v.CheckRange(after, through); err != nil {
				return 0, err
			}
			last := min(through, after+messagesPerLookup*ident.Position(len(filters)))
			return v.Log.LastWithin(after, last, bytesPerLookup*int64(len(filters))), nil
		})
		if err != nil {
			return state.LogPage{}, err
		}
		page, err := r.scanLog(&wanted, after, end)
		if err != nil || page.Through < end || end == through {
			return page, err
		}
	}
	found := search{after: after, through: through, share: r.Share}
	if err := r.findCandidates(&found, filters, r.Turn.Yield); err != nil {
		return state.LogPage{}, err
	}
	if found.steps >= searchSteps { // The search cost too much to repeat after a short page.
		return r.readMatching(&wanted, &found, time.Time{})
	}
	return r.readMatching(&wanted, &found, r.deadline(filters))
}

// scanLog reads every message, without the index, until the matches fill a page.
func (r Reader) scanLog(wanted *topic.Index[struct{}], after, through ident.Position) (state.LogPage, error) {
	page := state.LogPage{Through: after}
	for space := newPageSpace(); page.Through < through && !space.isFull(); r.Turn.Yield() {
		all := search{after: page.Through, through: through, share: r.Share}
		if err := all.add(nil); err != nil {
			return state.LogPage{}, err
		}
		next, err := r.readMatching(wanted, &all, time.Time{})
		if err != nil {
			return state.LogPage{}, err
		}
		for _, m := range next.Messages {
			if space.isFull() {
				page.Through = m.Position - 1
				return page, nil
			}
			space.take(m)
			page.Messages = append(page.Messages, m)
		}
		page.Through = next.Through
	}
	return page, nil
}

func (r Reader) readMatching(wanted *topic.Index[struct{}], found *search, deadline time.Time) (state.LogPage, error) {
	page, err := Read(r.Store, func(v *View) (state.LogPage, error) {
		if err := v.CheckRange(found.after, found.through); err != nil {
			return state.LogPage{}, err
		}
		v.deadline = deadline
		return v.readPage(found.positions, found.through)
	})
	page.Messages = slices.DeleteFunc(page.Messages, func(m *state.Message) bool {
		matched := false
		wanted.Match(m.Topic, func(struct{}) { matched = true })
		return !matched
	})
	return page, err
}

// Carried returns the first page of the messages that are carried over for owner, above after and up to through. The page
// ends no later than where the log starts.
func (r Reader) Carried(owner entry.Owner, after, through ident.Position) (state.LogPage, error) {
	return Read(r.Store, func(v *View) (state.LogPage, error) {
		through = max(after, min(through, v.Retention.Trimmed.Position))
		v.deadline = r.Turn.Deadline()
		var positions []ident.Position
		seen := 0
		err := schema.ScanHolds(v.Tables, owner, after, func(h schema.Hold) bool {
			if h.Position <= through && (r.Share == nil || r.Share.Lanes[h.Lane]) {
				positions = append(positions, h.Position)
			}
			seen++
			if seen == limits.PageMessages {
				through = min(through, h.Position)
			}
			return h.Position < through
		})
		if err != nil {
			return state.LogPage{}, err
		}
		return v.readPage(positions, through)
	})
}

// Messages reads the messages at positions, in that order. It stops after about a page, and returns at least one.
func (r Reader) Messages(positions []ident.Position) ([]*state.Message, error) {
	return Read(r.Store, func(v *View) ([]*state.Message, error) { return v.readMessages(positions, limits.PageBytes) })
}

// PayloadPart returns the next part of the payload at p, of which left bytes remain. From the log that is at most a
// page, and unchecked, since the checksum covers the whole message. Of a carried-over message it is all that remains.
func (r Reader) PayloadPart(p ident.Position, left int) ([]byte, error) {
	return Read(r.Store, func(v *View) ([]byte, error) {
		if p > v.Retention.Trimmed.Position {
			if err := v.checkLogged(p); err != nil {
				return nil, err
			}
			part := make([]byte, min(left, limits.PageBytes))
			return part, v.Log.ReadFromEnd(p, left, part)
		}
		m, err := v.Message(p)
		if err != nil {
			return nil, err
		} else if left > len(m.Payload) {
			return nil, fmt.Errorf("the payload at position %d has fewer than %d bytes", p, left)
		}
		return m.Payload[len(m.Payload)-left:], nil
	})
}
