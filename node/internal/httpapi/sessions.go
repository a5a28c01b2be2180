package httpapi

import (
	"fmt"
	"net/http"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/store"
)

func (a *API) listSessions(w http.ResponseWriter, r *request) error {
	wanted := r.query.Get("state")
	q := state.SessionQuery{NameQuery: r.page(), Wants: func(s state.Session) bool { return wanted == "" || s.Connected == (wanted == api.Connected) }}
	return replyFromStore(a, w, r, func(storeTurn) (api.Sessions, error) {
		page, err := a.Store.ListSessions(q)
		answer, d := api.Sessions{Sessions: make([]api.SessionSummary, len(page.Sessions)), Next: page.Next}, a.newDescriber()
		for i, s := range page.Sessions {
			answer.Sessions[i] = d.summarize(s)
		}
		return answer, err
	})
}

func (a *API) getSession(w http.ResponseWriter, r *request) error {
	client := r.query.Get("client")
	return replyFromStore(a, w, r, func(from storeTurn) (none api.Session, _ error) {
		i, err := from.Inspect(client)
		if err != nil {
			return none, err
		} else if i.Epoch.IsZero() {
			return none, noSessionError(client)
		}
		return a.newDescriber().session(i), nil
	})
}

func (a *API) deleteSession(w http.ResponseWriter, r *request) error {
	client := r.query.Get("client")
	ctx, cancel := withClusterTimeout(r.Context())
	defer cancel()
	if err := a.barrier(ctx); err != nil {
		return err
	}
	s, err := a.Store.Session(client)
	if err != nil {
		return err
	} else if s.Epoch.IsZero() {
		return noSessionError(client)
	}
	deleted := a.newDescriber().summarize(state.NamedSession{Client: client, Session: s})
	if born := r.query.Get("born"); r.query.Has("born") && born != deleted.Born {
		return failf(http.StatusConflict, "the client %.200q has another session, born %s and not %.40q, so nothing was deleted", client, deleted.Born, born)
	}
	a.Logger.Warn("deleting a session at an operator's request", "client", fmt.Sprintf("%.256s", client), "from", r.RemoteAddr)
	if err := a.Replicator.Commit(ctx, entry.Delete{Client: client, FirstEpoch: s.FirstEpoch}); err != nil {
		return unknownOutcome(ctx)
	}
	return reply(w, deleted)
}

func noSessionError(client string) error {
	return failf(http.StatusNotFound, "the client %.200q has no session: it never connected, or its session has ended; see braidmq session list", client)
}

func (a *API) listGroups(w http.ResponseWriter, r *request) error {
	return replyFromStore(a, w, r, func(storeTurn) (api.Groups, error) {
		page, err := a.Store.ListGroups(r.page())
		answer := api.Groups{Groups: []api.GroupSummary{}, Next: page.Next}
		for _, g := range page.Groups {
			answer.Groups = append(answer.Groups, summarizeGroup(g))
		}
		return answer, err
	})
}

func (a *API) getGroup(w http.ResponseWriter, r *request) error {
	pattern := r.query.Get("group")
	return replyFromStore(a, w, r, func(from storeTurn) (none api.Group, _ error) {
		i, err := from.InspectGroup(pattern)
		if err != nil {
			return none, err
		} else if i.Group == nil {
			return none, failf(http.StatusNotFound, "no session subscribes to %.200q: /v1/groups lists the groups, and in a query # is %%23 and + is %%2B", pattern)
		}
		return a.newDescriber().group(pattern, &i), nil
	})
}

// describer converts sessions and groups to their JSON types. It caches what the items of one response share,
// because each query of the store waits for apply.
type describer struct {
	store   *store.Store
	skips   state.Skips
	origins map[ident.Incarnation]state.Origin
}

func (a *API) newDescriber() describer {
	return describer{a.Store, a.Store.Skips(), map[ident.Incarnation]state.Origin{}}
}

func (d describer) origin(incarnation ident.Incarnation) state.Origin {
	origin, known := d.origins[incarnation]
	if !known {
		origin = d.store.Origin(incarnation)
		d.origins[incarnation] = origin
	}
	return origin
}

func (d describer) summarize(s state.NamedSession) api.SessionSummary {
	origin, skips := d.origin(s.Epoch.Origin), d.skips
	summary := api.SessionSummary{
		Client: s.Client, Born: ident.Stamp(s.FirstEpoch).String(), State: api.Offline, Node: origin.Node, Since: skips.CommitTime(s.DisconnectedAt).Time(),
		LastLeft: s.DisconnectReason.String(), Owner: s.User, ExpirySeconds: s.Expiry, Lost: s.CarriedOver.Lost,
	}
	if s.Connected {
		summary.State, summary.Since, summary.NodeLost = api.Connected, s.Epoch.Version.Time(), origin.DeclaredLost
	} else if s.Expiry != entry.Never {
		summary.Expires = skips.CommitTime(s.Expiry.After(s.DisconnectedAt)).Time()
	}
	return summary
}

func (d describer) session(i state.Inspection) api.Session {
	s := api.Session{
		SessionSummary: d.summarize(i.NamedSession), Producer: i.Producer, Subscriptions: []api.Subscription{},
		Carried: i.CarriedOver.Count, CarriedBytes: uint64(i.CarriedOver.Size),
	}
	for _, sub := range i.Subscriptions {
		s.Subscriptions = append(s.Subscriptions, api.Subscription{Filter: sub.Pattern, QoS: sub.QoS, Start: sub.Start})
	}
	if i.Expiry != entry.WithConnection {
		s.Cursor, s.InFlight, s.Owed, s.OwedMore = new(i.Cursor), new(len(i.Inflight)+len(i.ServedAhead.Unpositioned)), new(i.Owed), i.OwedMore
	}
	if i.Will.Armed {
		s.Will = &api.Will{Topic: i.WillTopic, DelaySeconds: i.Will.Delay}
		if due, ever := i.Due(); ever {
			s.Will.Due = d.skips.CommitTime(due).Time()
		}
	}
	return s
}

func (d describer) group(pattern string, i *state.GroupInspection) api.Group {
	g := api.Group{GroupSummary: summarizeGroup(i.Summary(pattern)), OwedMore: i.OwedMore, Members: []api.GroupMember{}}
	places := map[ident.Epoch]int{}
	for place, m := range i.Members {
		places[m.Epoch] = place
		g.Members = append(g.Members, api.GroupMember{Client: m.Client, Node: d.origin(m.Epoch.Origin).Node, Stalled: m.Stalled, Leaving: m.Leaving})
	}
	for _, lane := range &i.Lanes {
		described := api.Lane{Moving: lane.Deadline != 0, Cursor: lane.Cursor, InFlight: len(lane.Pending), Owed: i.Owed[lane.Number]}
		if place, held := places[lane.Holder]; held {
			described.Member = &place
			g.Members[place].Lanes++
		}
		g.Lanes, g.Owed = append(g.Lanes, described), g.Owed+described.Owed
	}
	return g
}

func summarizeGroup(g state.GroupSummary) api.GroupSummary {
	return api.GroupSummary{
		Group: g.Pattern, Ordered: g.Ordered, Subscribers: g.Subscribers, Holders: g.Holders,
		Cursor: g.MinCursor, Carried: g.CarriedOver.Count, Lost: g.CarriedOver.Lost,
	}
}
