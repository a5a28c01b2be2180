// Package wills drops the delayed wills that the ACL file no longer allows. Apply never sees the ACL, and a will
// that waits out its delay has no connection left to check it, so each node looks through the sessions.
package wills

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
	"github.com/braidmq/braidmq/mqttbridge/internal/access"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
)

const retryAfter, barrierTimeout = time.Second, 10 * time.Second

var errNotYet = errors.New("the cluster is out of reach, or its rules level is below 2")

// Watch checks the wills at once, since the file may have changed while the node was down, and after each reload.
func Watch(ctx context.Context, node *env.Node, rules *access.Controller) {
	for {
		reloaded := rules.NextReload()
		var retry <-chan time.Time
		if rules.HasACL() {
			if err := dropDenied(ctx, node, rules); err != nil {
				retry = time.After(retryAfter)
			}
		}
		select {
		case <-retry:
		case <-reloaded:
		case <-ctx.Done():
			return
		}
	}
}

func dropDenied(ctx context.Context, node *env.Node, rules *access.Controller) error {
	if err := node.Log.AwaitService(ctx); err != nil {
		return err
	}
	if node.Store.Rules() < ruleset.Level2 || node.Hub.Fork() != nil {
		return errNotYet
	}
	// The end of a connection may still be on its way through the log.
	if err := barrier(ctx, node.Log); err != nil {
		return err
	}
	query := state.SessionQuery{
		NameQuery: state.NameQuery{Limit: limits.PageMessages},
		Wants:     func(s state.Session) bool { return s.Will.Armed && !s.Connected },
	}
	var reads, writes fair.Account
	dropped := 0
	for more := true; more; more = query.After != "" {
		page, err := fair.Do(ctx, node.Store.Reads(), &reads, func() (state.SessionPage, error) { return node.Store.ListSessions(query) })
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		for _, s := range page.Sessions {
			name, err := node.Store.WillTopic(s.Client, s.Epoch)
			if err == nil && name != "" && !rules.MayWrite(s.User, s.Client, name) {
				drop := entry.Entry{Client: s.Client, Epoch: node.Log.NewEpoch(ident.Epoch{}), Op: &entry.DropWill{Of: s.Epoch}}
				err = node.Log.AppendFor(ctx, &writes, drop, nil)
				dropped++
			}
			if err != nil {
				return err
			}
		}
		query.After = page.Next
	}
	if dropped == 0 {
		return nil
	}
	if err := barrier(ctx, node.Log); err != nil {
		return err
	}
	node.Meters.DeniedWills.Add(dropped)
	node.Logger.Warn("dropped delayed wills that are no longer allowed", "wills", dropped)
	return nil
}

func barrier(ctx context.Context, log env.Log) error {
	ctx, cancel := context.WithTimeout(ctx, barrierTimeout)
	defer cancel()
	return log.Barrier(ctx)
}
