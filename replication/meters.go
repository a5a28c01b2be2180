package replication

import (
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// Meters are what the Replicator has counted.
func (r *Replicator) Meters() *stats.Replication { return &r.meters }

// Load is how it stands now.
func (r *Replicator) Load() stats.Replica {
	log, group := r.shipper.Log(), r.group.Load()
	last, applied := log.Marks()
	load := stats.Replica{
		Leads:     group != nil && group.Leads(),
		DiskFull:  r.diskFull.Load(),
		Queued:    meter.Queue{Depth: log.Queued(), Limit: limits.UnshippedBytes},
		Unapplied: meter.Queue{Depth: int(last - applied)},
		Pacing:    log.Pacing(),
	}
	if !r.config.LocalAck {
		load.Unapplied.Limit = limits.UnappliedEntries
	}
	return load
}
