package replication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/membership"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/replication/internal/shipper"
)

// leaveTimeout outlasts an election that comes at the wrong moment.
const leaveTimeout = 10 * time.Second

// Commit returns once this node has applied an operator's command. The command may be committed more
// than once, and even after an error.
func (r *Replicator) Commit(ctx context.Context, command entry.Command) error {
	group := r.group.Load()
	if group == nil {
		return errStarting
	}
	return shipper.Commit(ctx, group, command)
}

// RemoveMember takes a node out of the cluster, seals its origins, and returns the remaining members.
// A node that is running stops first, as on a signal. This node must have caught up.
func (r *Replicator) RemoveMember(ctx context.Context, name string) ([]member.Membership, error) {
	group := r.group.Load()
	members := group.Members()
	i := slices.IndexFunc(members, func(m member.Membership) bool { return m.ID.Name() == name })
	if i < 0 {
		return nil, member.ErrUnknown
	}
	id := members[i].ID
	// The origins are listed before the removal, so that none of a new node with that name is sealed.
	open := slices.DeleteFunc(r.store.Origins(), func(o state.Origin) bool { return o.Node != name || o.Sealed })
	if id == r.self() {
		open = nil // This node seals its own origin as it stops, and can commit nothing after that.
	}
	if err := r.manager.Remove(ctx, id); err != nil {
		return nil, err
	}
	for _, o := range open {
		if err := shipper.Commit(ctx, group, entry.Seal{Origin: o.Origin}); err != nil {
			return nil, fmt.Errorf("%s is removed, but its origin %s is not sealed: %w", name, o, err)
		}
	}
	return slices.Delete(members, i, i+1), nil
}

// Dismissed is closed when this node is being removed. Its user should then stop the node, as on a signal.
func (r *Replicator) Dismissed() <-chan struct{} { return r.manager.StopRequested() }

// leaveIfRemoved leaves the cluster only once everything is shipped. Otherwise the node stays a member, so that it can
// ship the rest at its next start.
func (r *Replicator) leaveIfRemoved(shipped <-chan struct{}) error {
	if !isClosed(r.Dismissed()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.failed, leaveTimeout)
	defer cancel()
	if !wake.Await(ctx, shipped) {
		return errors.New("this node was to be removed, but could not ship its log: start it, and remove it again")
	}
	if err := r.manager.Leave(ctx); err != nil {
		return fmt.Errorf("this node was to be removed, but may still have its seat: run braidmq node remove again: %w", err)
	}
	r.logger.Info("this node has been removed from its cluster")
	return nil
}

func (r *Replicator) hasUnshippedAcks() bool {
	earlier, _ := r.shipper.Backlog()
	return len(earlier) > 0 || r.config.LocalAck && r.unshipped().Entries > 0
}

// Survey reads what a stopped node knows of its cluster, and fails if the node's logs are
// damaged. Like Refound, it uses only Name, Dir, Store, Host and Logger of config.
func Survey(config Config) (survey member.OfflineStatus, err error) {
	if err := damage.Recorded(config.Host.FS, config.Dir); err != nil {
		return survey, err
	}
	// Opening a missing log would make a new one, and with it a new identity.
	if _, err := config.Host.FS.Stat(config.path(raftFile)); err != nil {
		return survey, fmt.Errorf("the data directory lacks its Raft log: %w", err)
	}
	err = offline(config, func(log *raftlog.Log, nodeFile *membership.NodeFile) error {
		file, err := consensus.OpenAppliedFile(config.Host.FS, config.path(appliedFile))
		if err != nil {
			return err
		}
		survey, err = consensus.Survey(log, config.Store)
		survey.Self, survey.Generation = nodeFile.Self().ID, nodeFile.Generation()
		survey.HasServed = nodeFile.SyncState() != membership.NeverCaughtUp
		return errors.Join(cmp.Or(err, consensus.CrossCheck(log, file, config.Store)), file.Close())
	})
	return survey, err
}

// Refound makes a stopped node the only member of a new generation, which goes on from all that
// its store and its logs hold. former is the generation that those come from. After a crash, call it again.
func Refound(config Config, former ident.Generation) error {
	return offline(config, func(log *raftlog.Log, nodeFile *membership.NodeFile) error {
		// The new generation comes first, so that a crash leaves a node that nobody talks to, and not a second leader.
		if err := nodeFile.StartNewGeneration(former); err != nil {
			return err
		}
		return consensus.Refound(log, config.Store, nodeFile.Self().ID)
	})
}

func offline(config Config, use func(*raftlog.Log, *membership.NodeFile) error) error {
	log, err := raftlog.Open(config.path(raftFile), config.Logger)
	if err != nil {
		return err
	}
	nodeFile, err := membership.OpenNodeFile(config.Host.FS, config.path(identityFile), log, membership.StartOptions{Name: config.Name, Joining: true})
	if err == nil {
		err = use(log, nodeFile)
	}
	return errors.Join(err, log.Close(), fsutil.SyncDir(config.Host.FS, config.Dir))
}
