package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

const reportTimeout = time.Second

// listMembers lets concurrent requests share one poll of the members, so that more dashboards cause no more work
// for the peers.
func (a *API) listMembers(w http.ResponseWriter, r *request) error {
	answer, err := a.memberReports.result(r.Context(), func() (api.Members, error) { return a.askMembers(), nil })
	if err != nil {
		return err
	}
	return reply(w, answer)
}

func (a *API) askMembers() api.Members {
	ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
	defer cancel()
	cluster := a.Replicator.Status()
	reports := a.Replicator.Reports(ctx, cluster.Members)
	var furthest ident.Position
	for _, report := range reports {
		if report != nil {
			furthest = max(furthest, report.Position)
		}
	}
	acksLocally := map[string]bool{}
	for _, o := range a.Store.Origins() {
		acksLocally[o.Node] = acksLocally[o.Node] || o.LocalAck && !o.Sealed
	}
	answer := api.Members{Leader: cluster.Leader.Name(), Members: []api.MemberReport{}}
	for i, m := range cluster.Members {
		described := api.MemberReport{Member: describeMember(m), State: stateOf(reports[i]), LocalAck: acksLocally[m.ID.Name()]}
		if report := reports[i]; report != nil {
			described.Problem, described.Position, described.Lag = report.Problem, &report.Position, new(uint64(furthest-report.Position))
			described.Connections, described.Unshipped = &report.Connections, &report.Unshipped
		}
		answer.Members = append(answer.Members, described)
	}
	return answer
}

func (a *API) ownReport() member.Report {
	s := a.currentStatus()
	return member.Report{Problem: s.Problem, Island: s.Island, Position: s.Position, Connections: s.Connections, Unshipped: s.OriginLog.Unshipped}
}

func describeMember(m member.Member) api.Member {
	return api.Member{Node: m.ID.Name(), Address: m.Addr, Voter: m.Voter, Alive: m.Alive}
}

func stateOf(report *member.Report) string {
	switch {
	case report == nil:
		return api.MemberSilent
	case report.Island:
		return api.MemberIsland
	case report.Problem != "":
		return api.MemberNotReady
	}
	return api.MemberReady
}

// removalTimeout is long enough for a node to close its connections and ship its log, or to be found dead.
const removalTimeout = 20 * time.Second

var errRemovalTimeout = errors.New("the removal was not done within " + removalTimeout.String())

func (a *API) removeMember(w http.ResponseWriter, r *request) error {
	name := r.query.Get("node")
	if err := member.CheckName(name); err != nil {
		return failf(http.StatusBadRequest, "parameter node: %.400w", err)
	}
	if err := a.catchUp(r); err != nil {
		return err
	}
	ctx := r.Context()
	if name == a.Replicator.Status().Origin.Node { // The request must outlast the stop that it causes.
		ctx = r.connCtx
	}
	ctx, cancel := context.WithTimeoutCause(ctx, removalTimeout, errRemovalTimeout)
	defer cancel()
	remaining, err := a.Replicator.RemoveMember(ctx, name)
	switch {
	case errors.Is(err, member.ErrUnknown):
		return failf(http.StatusNotFound, "the cluster has no member %s: braidmq status lists them", name)
	case errors.Is(err, member.ErrIndispensable):
		return failf(http.StatusConflict, "%s was not removed: %w", name, err)
	case err != nil:
		return failf(http.StatusServiceUnavailable, "%s may or may not be removed, so try again: %w", name, err)
	}
	answer := api.Removal{Node: name}
	for _, m := range remaining {
		answer.Members = append(answer.Members, m.ID.Name())
	}
	slices.Sort(answer.Members)
	return reply(w, answer)
}

func (a *API) listOrigins(w http.ResponseWriter, _ *request) error {
	answer, members := api.Origins{Origins: []api.Origin{}}, a.Replicator.Status().Members
	for _, o := range a.Store.Origins() {
		answer.Origins = append(answer.Origins, describeOrigin(o, members))
	}
	return reply(w, answer)
}

func describeOrigin(o state.Origin, members []member.Member) api.Origin {
	return api.Origin{
		Node:        o.Node,
		Incarnation: o.Incarnation.String(),
		Applied:     o.AppliedThrough,
		Duplicates:  o.Duplicates,
		Held:        o.Held.Count(),
		Refused:     o.Refused,
		Gaps:        describeRanges(o.Gaps()),
		Sealed:      o.Sealed,
		Lost:        describeRanges(o.Lost),
		Alive:       !o.Sealed && slices.ContainsFunc(members, func(m member.Member) bool { return m.Alive && m.ID.Name() == o.Node }),
	}
}

func describeRanges(rs state.Ranges) []api.Range {
	list := make([]api.Range, len(rs))
	for i, r := range rs {
		list[i] = api.Range(r)
	}
	return list
}

func (a *API) sealOrigin(w http.ResponseWriter, r *request) error {
	name := r.query.Get("origin")
	ctx, cancel := withClusterTimeout(r.Context())
	defer cancel()
	if err := a.barrier(ctx); err != nil {
		return err
	}
	o, err := a.findOrigin(name)
	if err != nil {
		return err
	}
	members, answer := a.Replicator.Status().Members, api.Seal{Already: o.Sealed, Costs: []string{}}
	if !o.Sealed {
		answer.Costs = sealCosts(describeOrigin(o, members), o.LocalAck || a.LocalAck)
		if len(answer.Costs) > 0 && !r.isTrue("force") {
			return statusError{fmt.Errorf("sealing %s has a cost, so nothing was done: send force=true to accept it", o.String()), http.StatusConflict, answer.Costs}
		}
		a.Logger.Warn("sealing an origin at an operator's request", "origin", o.String(), "from", r.RemoteAddr)
		// Applying the seal of this node's own origin interrupts the request, although the seal has succeeded.
		err := a.Replicator.Commit(ctx, entry.Seal{Origin: o.Origin})
		if err != nil && !a.Store.Origin(o.Incarnation).Sealed {
			return unknownOutcome(ctx)
		}
	}
	answer.Origin = describeOrigin(a.Store.Origin(o.Incarnation), members)
	return reply(w, answer)
}

// findOrigin does not accept a node's name alone, because that would mean another origin after a restart.
func (a *API) findOrigin(name string) (state.Origin, error) {
	var open []string
	for _, o := range a.Store.Origins() {
		if name == o.String() || name == o.Incarnation.String() {
			return o, nil
		}
		if node, _, _ := strings.Cut(name, "/"); node == o.Node && !o.Sealed {
			open = append(open, o.String())
		}
	}
	advice := "name one as NODE/INCARNATION, from braidmq origin list"
	if len(open) > 0 {
		advice = "that node has " + strings.Join(open, " and ")
	}
	return state.Origin{}, failf(http.StatusNotFound, "the cluster knows no origin %.300q: %s", name, advice)
}

// sealCosts lists what a seal would give up. The connections of a dead node do not count, since they have ended anyway.
func sealCosts(o api.Origin, mayAckLocally bool) []string {
	costs := []string{}
	if o.Alive {
		costs = append(costs, fmt.Sprintf("Node %s is alive. Every client of this origin is disconnected and its will is published, "+
			"and the node goes on as a new origin.", o.Node))
	}
	if len(o.Gaps) > 0 {
		costs = append(costs, fmt.Sprintf("The missing entries %s are recorded as lost for good, and the %d held behind them are applied without them.",
			api.RangesText(o.Gaps), o.Held))
	}
	if mayAckLocally {
		costs = append(costs, fmt.Sprintf("Under --ack local, node %s may have acknowledged publishes after entry %d that it has not shipped. "+
			"If it comes back with its disk, it ships them under a new origin; if not, they are lost, and no lost range shows them. "+
			"Its unshipped connects, subscriptions and progress are dropped either way.", o.Node, o.Applied))
	}
	return costs
}
