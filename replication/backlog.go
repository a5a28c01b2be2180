package replication

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/originlog"
)

const tidyEvery = 100 * time.Millisecond

// unshipped is what this node has taken, in this run or an earlier one, and not yet seen applied.
func (r *Replicator) unshipped() (u member.Unshipped) {
	count := func(entries ident.Seq, since time.Time) {
		if u.Entries += uint64(entries); !since.IsZero() {
			u.Age = max(u.Age, time.Since(since))
		}
	}
	leftovers, logs := r.shipper.Backlog()
	for _, left := range leftovers {
		mark := min(r.config.Store.Origin(left.Origin.Incarnation).AppliedThrough, left.Last)
		count(left.Last-mark, left.Since(mark))
	}
	for _, log := range logs {
		last, applied := log.Marks()
		count(last-applied, log.Since())
	}
	return u
}

// lostEntries counts the gaps in this node's origins. An island knows of its own before the cluster does.
func (r *Replicator) lostEntries(node string) (lost uint64) {
	st := r.config.Store
	if fork := r.Fork(); fork != nil {
		st = fork.Store
	}
	for _, o := range st.Origins() {
		if o.Node == node {
			lost += o.Lost.Count()
		}
	}
	return lost
}

// tidy frees the origin logs of what the store has flushed. Until then a crash could take
// the store back, and an island would need those entries again.
func (r *Replicator) tidy(ctx context.Context) (err error) {
	var (
		log *originlog.Log
		// mark of log was applied by the commit index.
		mark  ident.Seq
		index ident.Index
	)
	for err == nil && wake.NextTick(ctx, tidyEvery) {
		if r.config.LocalAck {
			r.shelf.Measure()
			r.shipper.Log().Trim(0)
		}
		if !r.tidying.TryLock() {
			continue
		}
		if log != nil && log.CanTrim(mark) && r.shelf.Tight() {
			err = r.config.Store.Flush()
		}
		if log != nil && r.config.Store.Flushed() >= index {
			log.Trim(mark)
		}
		if log != r.shipper.Log() || !log.CanTrim(mark) || r.config.Store.Flushed() >= index {
			log = r.shipper.Log()
			mark = r.config.Store.Origin(log.Origin().Incarnation).TrimPoint()
			index = r.config.Store.Head().Index
		}
		if err == nil {
			err = r.removeSettled()
		}
		r.tidying.Unlock()
	}
	return err
}

func (r *Replicator) removeSettled() error {
	for _, left := range r.shipper.TakeFinished() {
		if err := r.config.Store.Flush(); err != nil {
			return err
		}
		if err := left.Remove(); err != nil {
			return err
		}
	}
	return nil
}
