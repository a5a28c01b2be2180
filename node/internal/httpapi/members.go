package httpapi

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

// removalPatience lets a node close its connections and ship its log, or be found dead.
const removalPatience = 20 * time.Second

var errRemovalSlow = errors.New("the removal was not done within " + removalPatience.String())

func (a *API) removeMember(w http.ResponseWriter, r *request) error {
	name := r.query.Get("node")
	if err := member.CheckName(name); err != nil {
		return failf(http.StatusBadRequest, "parameter node: %.400w", err)
	}
	if err := a.catchUp(r); err != nil {
		return err
	}
	ctx := r.Context()
	if name == a.Replicator.Status().Origin.Node { // the request must outlast the stop that it causes
		ctx = r.caller
	}
	ctx, cancel := context.WithTimeoutCause(ctx, removalPatience, errRemovalSlow)
	defer cancel()
	left, err := a.Replicator.RemoveMember(ctx, name)
	switch {
	case errors.Is(err, member.ErrUnknown):
		return failf(http.StatusNotFound, "the cluster has no member %s: braidmq status lists them", name)
	case errors.Is(err, member.ErrStays):
		return failf(http.StatusConflict, "%s was not removed: %w", name, err)
	case err != nil:
		return failf(http.StatusServiceUnavailable, "%s may or may not be removed, so try again: %w", name, err)
	}
	answer := api.Removal{Node: name}
	for _, seat := range left {
		answer.Members = append(answer.Members, seat.ID.Name())
	}
	slices.Sort(answer.Members)
	return reply(w, http.StatusOK, answer)
}
