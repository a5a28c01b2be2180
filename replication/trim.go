package replication

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/originlog"
)

const trimEvery = 100 * time.Millisecond

// trimOriginLogs removes entries from the origin logs once the store has flushed them. Before that
// a crash could take the store back, and an island would need those entries again.
func (r *Replicator) trimOriginLogs(ctx context.Context) (err error) {
	// log may be trimmed up to the seq through, once the store has flushed the commit index.
	var (
		log     *originlog.Log
		through ident.Seq
		index   ident.Index
	)
	for err == nil && wake.NextTick(ctx, trimEvery) {
		if r.config.LocalAck {
			r.originDir.CheckSpace()
			r.shipper.Log().Trim(0)
		}
		if !r.trimming.TryLock() {
			continue
		}
		if log != nil && log.CanTrim(through) && r.originDir.NeedsTrim() {
			err = r.store.Flush()
		}
		if log != nil && r.store.Flushed() >= index {
			log.Trim(through)
		}
		if log != r.shipper.Log() || !log.CanTrim(through) || r.store.Flushed() >= index {
			log = r.shipper.Log()
			through = r.store.Origin(log.Origin().Incarnation).TrimPoint()
			index = r.store.Head().Index
		}
		if err == nil {
			err = r.removeFinishedLogs()
		}
		r.trimming.Unlock()
	}
	return err
}

// removeFinishedLogs deletes the logs of sealed origins, after a flush has made their seals durable.
func (r *Replicator) removeFinishedLogs() error {
	for _, log := range r.shipper.TakeFinished() {
		if err := r.store.Flush(); err != nil {
			return err
		}
		if err := log.Remove(); err != nil {
			return err
		}
	}
	return nil
}
