package store

import (
	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/fair"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
)

// filtersPerView is how many filters are looked up at a time.
const filtersPerView = 32

// Reader reads pages for one client. A page of a few filters is a short piece of work.
type Reader struct {
	*Store
	// Turn, if not nil, is the client's turn of Reads. The search for many filters lets other clients
	// go first from time to time. It never does so inside a view, which an install may be waiting for.
	Turn *fair.Turn
	// Share, if not nil, lets Backlog leave out the messages of a group's other members.
	Share *state.Share
}

// Backlog is that of a Reader that is no group's member and takes no turns.
func (s *Store) Backlog(filters []string, after, through ident.Position) (state.LogPage, error) {
	return Reader{Store: s}.Backlog(filters, after, through)
}

// Replay is that of a Reader that takes no turns.
func (s *Store) Replay(filters []string, scan entry.Scan, skipLate bool) (state.ReplayPage, error) {
	return Reader{Store: s}.Replay(filters, scan, skipLate)
}
