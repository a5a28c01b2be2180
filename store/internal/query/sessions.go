package query

import (
	"cmp"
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
	// sessionsPerPage bounds how many sessions one page of a listing examines, however few of them match.
	sessionsPerPage = 16 * limits.PageMessages
	// owedPages bounds how many pages are read to count one backlog.
	owedPages = 16
)

// Session returns a client's session. Its Epoch is zero if there is none.
func (r Reader) Session(client string) (state.Session, error) {
	return Read(r.Store, func(v *View) (state.Session, error) { return schema.GetSession(v.Tables, client) })
}

// Groups lists the patterns of a client's shared subscriptions.
func (r Reader) Groups(client string) ([]string, error) {
	return Read(r.Store, func(v *View) ([]string, error) { return schema.SharedPatterns(v.Tables, client) })
}

// Producer returns a numbered producer. Its Epoch is zero if there is none.
func (r Reader) Producer(name string) (state.Producer, error) {
	return Read(r.Store, func(v *View) (state.Producer, error) { return schema.GetProducer(v.Tables, name) })
}

var errSessionMoved = errors.New("the connection lost its session before its subscriptions were read: try again")

// SubscriptionsOf reads the subscriptions of a session that has ManySubscriptions, and fails if the connection has ended.
// Only the connection changes them, so until it appends an entry they are as its connect found them.
func (r Reader) SubscriptionsOf(client string, connection ident.Epoch) ([]state.Subscription, error) {
	return Read(r.Store, func(v *View) ([]state.Subscription, error) {
		session, err := schema.GetSession(v.Tables, client)
		if err != nil || !session.Connected || session.Epoch != connection {
			return nil, cmp.Or(err, errSessionMoved)
		}
		return schema.Subscriptions(v.Tables, client)
	})
}

// CountSubscriptions counts the subscriptions of a client's session, up to limit.
func (r Reader) CountSubscriptions(client string, limit int) (int, error) {
	return Read(r.Store, func(v *View) (int, error) {
		patterns, err := schema.Patterns(v.Tables, client, limit)
		return len(patterns), err
	})
}

// WillTopic returns the topic of one connection's will, or "" if that has been published, dropped or replaced.
func (r Reader) WillTopic(client string, of ident.Epoch) (string, error) {
	return Read(r.Store, func(v *View) (string, error) {
		session, err := schema.GetSession(v.Tables, client)
		if err != nil || session.Epoch != of {
			return "", err
		}
		return v.willTopic(client, session)
	})
}

func (v *View) willTopic(client string, session state.Session) (string, error) {
	if !session.Will.Armed {
		return "", nil
	}
	will, err := schema.GetWill(v.Tables, client)
	if err != nil {
		return "", err
	}
	return will.Topic, nil
}

// ListSessions returns one page of sessions, of about limits.PageBytes at most, without their deliveries in flight.
func (r Reader) ListSessions(q state.SessionQuery) (state.SessionPage, error) {
	return Read(r.Store, func(v *View) (page state.SessionPage, _ error) {
		last, looked, size := "", 0, 0
		err := schema.ScanSessions(v.Tables, q.Prefix, q.After, func(client string, session state.Session) bool {
			if len(page.Sessions) == q.Limit || looked == sessionsPerPage || size >= limits.PageBytes {
				page.Next = last
				return false
			}
			last, looked = client, looked+1
			if !session.Epoch.IsZero() && q.Wants(session) {
				session.Inflight, session.ServedAhead.Unpositioned = nil, nil
				page.Sessions = append(page.Sessions, state.NamedSession{Client: client, Session: session})
				size += len(client) + len(session.User) + len(session.Producer)
			}
			return true
		})
		return page, err
	})
}

// ListGroups returns one page of the shared groups, by pattern.
func (r Reader) ListGroups(q state.NameQuery) (state.GroupPage, error) {
	return Read(r.Store, func(v *View) (page state.GroupPage, _ error) {
		last, looked, size := "", 0, 0
		err := schema.ScanGroups(v.Tables, q.Prefix, q.After, func(pattern string, g *state.Group) bool {
			if len(page.Groups) == q.Limit || looked == limits.PageMessages || size >= limits.PageBytes {
				page.Next = last
				return false
			}
			last, looked = pattern, looked+1
			if g.Subscribers > 0 {
				page.Groups, size = append(page.Groups, g.Summary(pattern)), size+len(pattern)
			}
			return true
		})
		return page, err
	})
}

// Inspect describes a client's session. Its Epoch is zero if there is none.
func (r Reader) Inspect(client string) (state.Inspection, error) {
	var head ident.Position
	i, err := Read(r.Store, func(v *View) (i state.Inspection, err error) {
		head, i.Client = v.Head, client
		i.Session, err = schema.GetSession(v.Tables, client)
		if err == nil {
			i.WillTopic, err = v.willTopic(client, i.Session)
		}
		if err == nil {
			i.Subscriptions, err = schema.Subscriptions(v.Tables, client)
		}
		return i, err
	})
	// A session that ends with its connection commits no cursor to count from.
	if err == nil && i.Expiry != entry.WithConnection {
		err = r.countOwed(&i, head)
	}
	return i, err
}

// countOwed counts the messages that a resume would deliver.
func (r Reader) countOwed(i *state.Inspection, through ident.Position) (err error) {
	var filters []string
	var subscriptions topic.Index[state.Subscription]
	after, now := through, r.SteadyNow()
	for _, sub := range i.Subscriptions {
		if _, shared := topic.Shared(sub.Pattern); !shared && sub.QoS > 0 {
			filters, after = append(filters, sub.Pattern), min(after, max(sub.Start, i.Cursor))
			subscriptions.Set(sub.Pattern, sub)
		}
	}
	notOwed := func(m *state.Message) bool {
		wanted := false
		subscriptions.Match(m.Topic, func(sub state.Subscription) {
			skips := m.Position <= sub.Start || sub.NoLocal && m.Client == i.Client || sub.SkipLate && m.Late
			wanted = wanted || !skips
		})
		return !wanted || m.QoS == 0 || m.Expired(now) ||
			m.QoS < 2 && m.Position <= i.ServedAhead.QoS01Through || state.SiteLookup(r.Site).WasServed(m, i.ServedAhead.ServedByIsland)
	}
	i.OwedMore, err = r.walkBacklog(entry.Owner{Name: i.Client}, filters, after, through, func(page []*state.Message) error {
		owed, err := r.Unheard(slices.DeleteFunc(page, notOwed), i.ServedAhead.ServedByIsland)
		i.Owed += uint64(len(owed))
		return err
	})
	return err
}

// InspectGroup describes a shared group. Its Group is nil if there is none.
func (r Reader) InspectGroup(pattern string) (state.GroupInspection, error) {
	var head ident.Position
	i, err := Read(r.Store, func(v *View) (i state.GroupInspection, err error) {
		head = v.Head
		if i.Group, err = schema.GetGroup(v.Tables, pattern); err == nil {
			i.Members, err = schema.Members(v.Tables, pattern)
		}
		return i, err
	})
	if err != nil || i.Group == nil || i.Subscribers == 0 {
		return state.GroupInspection{}, err
	}
	filter, _ := topic.Shared(pattern)
	now := r.SteadyNow()
	i.OwedMore, err = r.walkBacklog(entry.Owner{IsGroup: true, Name: pattern}, []string{filter}, i.MinCursor(), head, func(page []*state.Message) error {
		for _, m := range page {
			if lane := i.Routing.Lane(m); m.Position > i.Lanes[lane].Cursor && m.QoS > 0 && !m.Expired(now) {
				i.Owed[lane]++
			}
		}
		return nil
	})
	return i, err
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
