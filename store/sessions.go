package store

import (
	"errors"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// sessionsPerLook bounds the work for a page of a query that wants few.
	sessionsPerLook = 16 * limits.PageMessages
	// owedPages bounds the reads that count one backlog.
	owedPages = 16
)

// ListSessions returns one page, of about limits.PageBytes at most. It leaves out what is in flight.
func (s *Store) ListSessions(q state.SessionQuery) (state.SessionPage, error) {
	return read(s, nil, func(v *view) (page state.SessionPage, _ error) {
		last, looked, size := "", 0, 0
		err := schema.ScanSessions(v.tables, q.Prefix, q.After, func(client string, session state.Session) bool {
			if len(page.Sessions) == q.Limit || looked == sessionsPerLook || size >= limits.PageBytes {
				page.Next = last
				return false
			}
			if last, looked = client, looked+1; !session.Epoch.IsZero() && q.Wants(session) {
				session.Inflight, session.Served.Unpositioned = nil, nil
				page.Sessions = append(page.Sessions, state.NamedSession{Client: client, Session: session})
				size += len(client) + len(session.User) + len(session.Producer)
			}
			return true
		})
		return page, err
	})
}

// Inspect describes a client's session. Its Epoch is zero if there is none.
func (r Reader) Inspect(client string) (state.Inspection, error) {
	var head ident.Position
	i, err := read(r.Store, nil, func(v *view) (i state.Inspection, err error) {
		head, i.Client = v.head, client
		if i.Session, err = schema.GetSession(v.tables, client); err != nil {
			return i, err
		}
		if i.Will.Armed {
			will, err := schema.GetWill(v.tables, client)
			if err != nil {
				return i, err
			}
			i.WillTopic = will.Topic
		}
		i.Subscriptions, err = schema.Subscriptions(v.tables, client)
		return i, err
	})
	// A session that ends with its connection commits no cursor to count from.
	if err == nil && i.Expiry != entry.WithConnection {
		err = r.countOwed(&i, head)
	}
	return i, err
}

// countOwed reads what a resume would.
func (r Reader) countOwed(i *state.Inspection, through ident.Position) (err error) {
	var (
		filters       []string
		subscriptions topic.Index[state.Subscription]
		after, now    = through, r.SteadyNow()
	)
	for _, sub := range i.Subscriptions {
		if _, shared := topic.Shared(sub.Pattern); !shared && sub.QoS > 0 {
			filters, after = append(filters, sub.Pattern), min(after, max(sub.Start, i.Cursor))
			subscriptions.Set(sub.Pattern, sub)
		}
	}
	isSpared := func(m *state.Message) bool {
		wanted := false
		subscriptions.Match(m.Topic, func(sub state.Subscription) {
			skips := m.Position <= sub.Start || sub.NoLocal && m.Client == i.Client || sub.SkipLate && m.Late
			wanted = wanted || !skips
		})
		return !wanted || m.QoS == 0 || m.Expired(now) ||
			m.QoS < 2 && m.Position <= i.Served.Passed || state.SiteLookup(r.Site).Served(m, i.Served.Served)
	}
	i.OwedMore, err = r.walkBacklog(entry.Owner{Name: i.Client}, filters, after, through, func(page []*state.Message) error {
		owed, err := r.Unheard(slices.DeleteFunc(page, isSpared), i.Served.Served)
		i.Owed += uint64(len(owed))
		return err
	})
	return err
}

// walkBacklog visits the first pages of a session's or a group's backlog, and reports whether there are more.
func (r Reader) walkBacklog(owner entry.Owner, filters []string, after, through ident.Position, visit func([]*state.Message) error) (more bool, _ error) {
	for pages := 0; pages < owedPages && after < through; pages++ {
		r.Turn.Yield()
		page, err := r.Backlog(filters, after, through)
		if errors.Is(err, state.ErrPruned) {
			page, err = r.Carried(owner, after, through)
		}
		if err == nil {
			err = visit(page.Messages)
		}
		if err != nil {
			return false, err
		}
		after = page.Through
	}
	return after < through, nil
}
