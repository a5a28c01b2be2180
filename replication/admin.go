package replication

import (
	"context"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/replication/internal/shipper"
)

// Commit returns once this node has applied an operator's command. The command may be
// committed more than once, and after an error too.
func (r *Replicator) Commit(ctx context.Context, command entry.Command) error {
	group := r.group.Load()
	if group == nil {
		return errStarting
	}
	return shipper.Commit(ctx, group, command)
}
