// Package query answers every read of the store, one bounded page at a time. It sees the store only through read-only
// views, which it reads outside the store's lock. A read should cost what it returns, whatever else the store holds.
//
// Start with Reader and View. Backlog (backlog.go) finds a filter's messages through the index (search.go). Retained
// (retained.go) walks a table of topic names (names.go). Replay (replay.go) uses both, and reads one topic in version
// order through history.go. sessions.go describes sessions and groups, and island.go corrects results for a client that
// an island has served.
package query

import (
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/fair"
)

// Store is all that a query can see of a store.
type Store interface {
	// OpenView returns the present state, with the indexes of the given topics. Use it through Read, which closes the view.
	OpenView(topics []string) (*View, error)
	SteadyNow() ident.SteadyTime
	Site(ident.Incarnation) ident.Site
}

// Reader runs queries for one client.
type Reader struct {
	Store
	// Turn, if not nil, is the client's turn from the store's read scheduler. While others wait, a page then ends when
	// its time is up, and a long search yields. No query yields inside a view, which an install may be waiting for.
	Turn *fair.Turn
	// Share, if not nil, lets Backlog and Carried leave out the messages of a group's other members.
	Share *state.Share
}

// Read runs use on a new view of s.
func Read[T any](s Store, use func(*View) (T, error)) (result T, _ error) {
	err := withView(s, nil, func(v *View) (err error) {
		result, err = use(v)
		return err
	})
	return result, err
}

func withView(s Store, topics []string, use func(*View) error) error {
	v, err := s.OpenView(topics)
	if err != nil {
		return err
	}
	defer v.Release()
	defer v.Tables.Close()
	defer v.Log.Close()
	v.rewindSpace = newPageSpace()
	return v.Health.ReadFailed(use(v))
}

// filtersPerView is how many filters are looked up in one view.
const filtersPerView = 32

// deadline returns when a page for these filters should end, or zero for never. A search for many
// filters costs too much to repeat soon, so its page is always filled.
func (r Reader) deadline(filters []string) time.Time {
	if len(filters) > filtersPerView {
		return time.Time{}
	}
	return r.Turn.Deadline()
}
