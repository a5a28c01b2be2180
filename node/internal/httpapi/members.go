package httpapi

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

// reportTimeout is how long a member has to report its state.
const reportTimeout = time.Second

// listMembers lets concurrent requests share one poll of the members, so that more dashboards cause no more work
// for the peers.
func (a *API) listMembers(w http.ResponseWriter, r *request) error {
	answer, err := a.memberReports.result(r.Context(), func() (api.Members, error) { return a.askMembers(), nil })
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, answer)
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
	return reply(w, http.StatusOK, answer)
}
