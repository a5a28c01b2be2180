package client

import (
	"context"
	"fmt"
	"time"

	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/token"
)

// stopDeadline leaves a fifth of the cluster's time for the notice and the release to travel.
func stopDeadline() time.Time { return time.Now().Add(limits.StopMillis * time.Millisecond * 4 / 5) }

// runHooks runs them in the order owed, so that a lane's stop comes before its next start.
func (r *Reader) runHooks() {
	defer close(r.hooked)
	for {
		var (
			hook     reading.Hook
			owed     bool
			closeCtx context.Context
		)
		_ = r.runtime.await(context.Background(), func() bool {
			hook, owed = r.machine.NextHook()
			closeCtx = r.closeCtx
			return owed || r.machine.Err() != nil
		})
		if !owed {
			return
		}
		var after ident.Position
		if hook.Stop {
			r.stopGrant(closeCtx, hook)
		} else if r.config.OnStart != nil {
			var err error
			if after, err = r.startGrant(hook); err != nil {
				r.fail(fmt.Errorf("the start hook of lane %d: %w", hook.Lane, err))
			}
		}
		r.runtime.change(func() { r.machine.HookDone(after) })
	}
}

func (r *Reader) fail(cause error) {
	r.runtime.change(func() { r.machine.Fail(cause) })
	r.runtime.cancel(cause)
}

func (r *Reader) startGrant(hook reading.Hook) (ident.Position, error) {
	from, err := r.config.OnStart(r.runtime.ctx, Grant{Lane: int(hook.Lane)})
	if err != nil || from == "" {
		return 0, err
	}
	generation, position, err := token.Place(from)
	r.runtime.change(func() {
		if err == nil && generation != r.generation {
			err = token.ErrForeign
		}
	})
	return position, err
}

// stopGrant has closeCtx if the Reader is closing.
func (r *Reader) stopGrant(closeCtx context.Context, hook reading.Hook) {
	parent, deadline := context.Background(), hook.Deadline
	if closeCtx != nil {
		parent = closeCtx
	}
	if deadline.IsZero() {
		deadline = stopDeadline()
	}
	ctx, cancel := context.WithDeadline(parent, deadline)
	defer cancel()
	if r.config.OnStop != nil {
		r.config.OnStop(ctx, r, Grant{Lane: max(int(hook.Lane), 0), Lost: hook.Lost})
		return
	}
	// At the deadline, what is left goes to the lane's next holder.
	_ = r.runtime.await(ctx, func() bool {
		return r.machine.Uncommitted(hook.Lane) == 0 || !hook.Holds() || r.machine.Closing()
	})
}
