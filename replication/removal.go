package replication

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/replication/internal/shipper"
)

// resignTimeout outlasts an election that comes at the wrong moment.
const resignTimeout = 10 * time.Second

// RemoveMember takes a node out of the cluster, and returns the seats that are left. A node
// that is running stops first, as on a signal. This node must have caught up.
func (r *Replicator) RemoveMember(ctx context.Context, name string) ([]member.Seat, error) {
	group := r.group.Load()
	seats := group.Seats()
	i := slices.IndexFunc(seats, func(s member.Seat) bool { return s.ID.Name() == name })
	if i < 0 {
		return nil, member.ErrUnknown
	}
	id := seats[i].ID
	// Listed first, so as to spare a new node of that name.
	open := slices.DeleteFunc(r.config.Store.Origins(), func(o state.Origin) bool { return o.Node != name || o.Sealed })
	if id == r.directory.Self().ID {
		open = nil // it seals its own, and is then in no position to commit
	}
	if err := r.agent.Remove(ctx, id); err != nil {
		return nil, err
	}
	for _, o := range open {
		if err := shipper.Commit(ctx, group, entry.Seal{Origin: o.Origin}); err != nil {
			return nil, fmt.Errorf("%s is removed, but its origin %s is not sealed: %w", name, o, err)
		}
	}
	return slices.Delete(seats, i, i+1), nil
}

// Dismissed is closed when this node is being removed. Its user should then stop it in order.
func (r *Replicator) Dismissed() <-chan struct{} { return r.agent.Dismissed() }

// resign gives up the seat of a node that was dismissed. One that could not ship everything
// keeps it, and so has another chance at its next start.
func (r *Replicator) resign(shipped <-chan struct{}) error {
	select {
	case <-r.Dismissed():
	default:
		return nil
	}
	ctx, cancel := context.WithTimeout(r.failed, resignTimeout)
	defer cancel()
	select {
	case <-shipped:
	case <-ctx.Done():
		return errors.New("this node was to be removed, but could not ship its log: start it, and remove it again")
	}
	if err := r.agent.Resign(ctx); err != nil {
		return fmt.Errorf("this node was to be removed, but may still have its seat: run braidmq node remove again: %w", err)
	}
	r.config.Logger.Info("this node has been removed from its cluster")
	return nil
}

// owesCluster reports whether this node may have acknowledged something that only it has.
func (r *Replicator) owesCluster() bool {
	leftovers, _ := r.shipper.Backlog()
	return len(leftovers) > 0 || r.config.LocalAck && r.unshipped().Entries > 0
}
