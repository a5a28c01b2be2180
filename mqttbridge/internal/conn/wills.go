package conn

import (
	"context"
	"errors"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// willRetry is how soon the waiting wills are looked at again after a try that failed.
const willRetry = time.Second

var errNotYet = errors.New("the cluster is out of reach, or its rules level is below 2")

// watchWills drops the wills that wait out their delay and that the ACL file denies. No connection
// is left to do that. It looks at the start, since the file may have changed, and after each reload.
func (b *Broker) watchWills(ctx context.Context) {
	for {
		reloaded := b.Gate.NextReload()
		var retry <-chan time.Time
		if b.Gate.HasACL() && b.dropDeniedWills(ctx) != nil {
			retry = time.After(willRetry)
		}
		select {
		case <-retry:
		case <-reloaded:
		case <-ctx.Done():
			return
		}
	}
}

func (b *Broker) dropDeniedWills(ctx context.Context) error {
	if err := b.Log.AwaitService(ctx); err != nil {
		return err
	}
	if b.Store.Rules() < ruleset.Level2 || b.Hub.Fork() != nil {
		return errNotYet
	}
	// The end of a connection may still be on its way through the log.
	if err := b.catchUpWithCluster(ctx); err != nil {
		return err
	}
	query := state.SessionQuery{
		NameQuery: state.NameQuery{Limit: limits.PageMessages},
		Wants:     func(s state.Session) bool { return s.Will.Armed && !s.Connected },
	}
	var reads, writes fair.Account
	dropped := 0
	for more := true; more; more = query.After != "" {
		page, err := fair.Do(ctx, b.Store.Reads(), &reads, func() (state.SessionPage, error) { return b.Store.ListSessions(query) })
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		for _, s := range page.Sessions {
			denied, err := b.dropWillIfDenied(ctx, &writes, s)
			if err != nil {
				return err
			} else if denied {
				dropped++
			}
		}
		query.After = page.Next
	}
	if dropped == 0 {
		return nil
	}
	if err := b.catchUpWithCluster(ctx); err != nil {
		return err
	}
	b.Meters.DeniedWills.Add(dropped)
	b.Logger.Warn("dropped delayed wills that are no longer allowed", "wills", dropped)
	return nil
}

func (b *Broker) dropWillIfDenied(ctx context.Context, writes *fair.Account, s state.NamedSession) (denied bool, _ error) {
	name, err := b.Store.WillTopic(s.Client, s.Epoch)
	if err != nil || name == "" || b.Gate.MayWrite(s.User, s.Client, name) {
		return false, err
	}
	return true, b.Log.AppendFor(ctx, writes, entry.Entry{Client: s.Client, Epoch: b.Log.NewEpoch(ident.Epoch{}), Op: &entry.DropWill{Of: s.Epoch}}, nil)
}

// catchUpWithCluster is a Barrier with a time limit.
func (b *Broker) catchUpWithCluster(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectCommitWait)
	defer cancel()
	return b.Log.Barrier(ctx)
}
