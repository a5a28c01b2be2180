package httpapi

import (
	"net/http"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

func (a *API) listGroups(w http.ResponseWriter, r *request) error {
	return answerWith(a, w, r, func(reading) (api.Groups, error) {
		page, err := a.Store.ListGroups(r.page())
		answer := api.Groups{Groups: []api.GroupSummary{}, Next: page.Next}
		for _, g := range page.Groups {
			answer.Groups = append(answer.Groups, summarizeGroup(g))
		}
		return answer, err
	})
}

func summarizeGroup(g state.GroupSummary) api.GroupSummary {
	return api.GroupSummary{
		Group: g.Pattern, Ordered: g.Ordered, Subscribers: g.Subscribers, Holders: g.Holders,
		Cursor: g.Served, Carried: g.CarriedOver.Count, Lost: g.CarriedOver.Lost,
	}
}

func (a *API) getGroup(w http.ResponseWriter, r *request) error {
	pattern := r.query.Get("group")
	return answerWith(a, w, r, func(from reading) (none api.Group, _ error) {
		i, err := from.InspectGroup(pattern)
		if err != nil {
			return none, err
		} else if i.Group == nil {
			return none, failf(http.StatusNotFound, "no session subscribes to %.200q: /v1/groups lists the groups, and in a query # is %%23 and + is %%2B", pattern)
		}
		return a.newDescriber().group(pattern, &i), nil
	})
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
