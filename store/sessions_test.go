package store_test

import (
	"fmt"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

func TestEachPageOfSessionsIsBoundedWhateverItFinds(t *testing.T) {
	t.Parallel()
	const count = 100_000
	f, b := fresh(t), entry.Batch{Origin: a1, First: 1}
	for i := range ident.Version(count) {
		b.Add(connection(fmt.Sprintf("%06d", uint64(i)), i+1)(&entry.Connect{Expiry: entry.Never}).Append(nil))
	}
	b.Add(connection("099999", count)(&entry.Disconnect{Expiry: entry.Never}).Append(nil))
	f.commit(b)

	list := func(connected bool) (found, pages int) {
		q := state.SessionQuery{NameQuery: state.NameQuery{Limit: limits.PageMessages}, Wants: func(s state.Session) bool { return s.Connected == connected }}
		for last := ""; pages == 0 || q.After != ""; pages++ {
			page, err := f.ListSessions(q)
			check(t, err)
			for _, s := range page.Sessions {
				if s.Client <= last {
					t.Fatalf("%s follows %s", s.Client, last)
				}
				last = s.Client
			}
			found, q.After = found+len(page.Sessions), page.Next
		}
		return found, pages
	}
	found, pages := list(true)
	same(t, "connected sessions, and their pages", []int{count - 1, 98}, []int{found, pages})
	found, pages = list(false)
	same(t, "offline sessions, and their pages", []int{1, 7}, []int{found, pages})
}
