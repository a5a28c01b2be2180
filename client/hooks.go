package client

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/token"
)

// stopDeadline returns the deadline for a stop hook. It keeps back a fifth of the time that the cluster allows, for the
// notice to arrive and the release to travel back.
func stopDeadline() time.Time {
	return time.Now().Add(ruleset.HandoverMillis * time.Millisecond * 4 / 5)
}

// runHooks runs the hooks one at a time until the Reader has ended, so a lane's stop comes before its next start.
func (r *Reader) runHooks() {
	defer close(r.hooksDone)
	for {
		var (
			hook     reading.Hook
			queued   bool
			closeCtx context.Context
		)
		_ = r.driver.await(context.Background(), func() (bool, error) {
			hook, queued = r.machine.NextHook()
			closeCtx = cmp.Or(r.closeCtx, context.Background())
			return queued, r.machine.Err()
		})
		if !queued {
			return
		}
		if hook.Stop {
			r.runStopHook(closeCtx, hook)
			r.driver.update(func() { r.machine.HookDone(0) })
		} else {
			r.runStartHook(hook)
		}
	}
}

// runStartHook calls OnStart. If OnStart succeeds, the grant will get its stop hook even if the token is invalid.
func (r *Reader) runStartHook(hook reading.Hook) {
	var (
		from string
		err  error
	)
	if r.config.OnStart != nil {
		from, err = r.config.OnStart(r.driver.ctx, Grant{Lane: int(hook.Lane), Number: uint64(hook.Number())})
	}
	fail := func(end func(error), err error) {
		// If the Reader had already ended, that is why the hook failed, so the earlier cause is kept.
		cause := cmp.Or(context.Cause(r.driver.ctx), fmt.Errorf("the start hook of lane %d: %w", hook.Lane, err))
		end(cause)
		r.driver.cancel(cause)
	}
	r.driver.update(func() {
		if err != nil {
			fail(r.machine.StartFailed, err)
			return
		}
		after, err := r.tokenPosition(from)
		if err != nil {
			fail(r.machine.Fail, err)
		}
		r.machine.HookDone(after)
	})
}

// tokenPosition returns the position in a start hook's token. The caller holds the lock.
func (r *Reader) tokenPosition(from string) (ident.Position, error) {
	if from == "" {
		return 0, nil
	}
	generation, position, err := token.ParsePosition(from)
	if err == nil && generation != r.generation {
		err = token.ErrForeign
	}
	return position, err
}

// runStopHook calls OnStop, or else waits until the lane's messages are committed.
func (r *Reader) runStopHook(closeCtx context.Context, hook reading.Hook) {
	ctx, cancel := context.WithDeadline(closeCtx, cmp.Or(hook.Deadline, stopDeadline()))
	defer cancel()
	if r.config.OnStop != nil {
		r.config.OnStop(ctx, r, Grant{Lane: max(int(hook.Lane), 0), Number: uint64(hook.Number()), Lost: hook.Lost})
		return
	}
	// Messages that are still uncommitted at the deadline go to the lane's next holder.
	_ = r.driver.await(ctx, func() (bool, error) {
		return r.machine.Uncommitted(hook.Lane) == 0 || !hook.StillHeld() || r.machine.Closing(), nil
	})
}
