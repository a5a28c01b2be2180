package store

import (
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/fair"
)

// filtersPerView is how many filters are looked up at a time.
const filtersPerView = 32

// Reader reads pages for one client. A page of a few filters is a short piece of work.
type Reader struct {
	*Store
	// Turn, if not nil, is the client's turn of Reads. While others are waiting, a page then ends when
	// its time is up, and the search for many filters lets them go first from time to time. It never
	// does that inside a view, which an install may be waiting for.
	Turn *fair.Turn
	// Share, if not nil, lets Backlog and Carried leave out the messages of a group's other members.
	Share *state.Share
}

// Backlog is that of a Reader that is no group's member and takes no turns.
func (s *Store) Backlog(filters []string, after, through ident.Position) (state.LogPage, error) {
	return Reader{Store: s}.Backlog(filters, after, through)
}

// Carried is that of a Reader that is no group's member and takes no turns.
func (s *Store) Carried(owner entry.Owner, after, through ident.Position) (state.LogPage, error) {
	return Reader{Store: s}.Carried(owner, after, through)
}

// Replay is that of a Reader that takes no turns.
func (s *Store) Replay(filters []string, scan entry.Scan, skipLate bool) (state.ReplayPage, error) {
	return Reader{Store: s}.Replay(filters, scan, skipLate)
}

// Retained is that of a Reader that takes no turns.
func (s *Store) Retained(filter, after string, at ident.Position) (state.RetainedPage, error) {
	return Reader{Store: s}.Retained(filter, after, at)
}

// deadline is for reading the messages that a search has found. A search for many filters is too dear to do again soon.
func (r Reader) deadline(filters []string) time.Time {
	if len(filters) > filtersPerView {
		return time.Time{}
	}
	return r.Turn.Deadline()
}
