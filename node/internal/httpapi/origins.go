package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

func (a *API) listOrigins(w http.ResponseWriter, _ *request) error {
	answer, members := api.Origins{Origins: []api.Origin{}}, a.Replicator.Status().Members
	for _, o := range a.Store.Origins() {
		answer.Origins = append(answer.Origins, describeOrigin(o, members))
	}
	return reply(w, http.StatusOK, answer)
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
		if err := a.commitCommand(ctx, entry.Seal{Origin: o.Origin}); err != nil && !a.Store.Origin(o.Incarnation).Sealed {
			return err
		}
	}
	answer.Origin = describeOrigin(a.Store.Origin(o.Incarnation), members)
	return reply(w, http.StatusOK, answer)
}

// commitCommand commits an operator's command, and returns once this node has applied it.
func (a *API) commitCommand(ctx context.Context, command entry.Command) error {
	if a.Replicator.Commit(ctx, command) != nil {
		return unknownOutcome(ctx)
	}
	return nil
}

// findOrigin looks up NODE/INCARNATION or INCARNATION. It does not accept a node's name alone, because that
// would mean another origin after a restart.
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

// sealCosts describes what sealing an origin would give up. It does not list the connections of a dead node,
// which have ended anyway.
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
