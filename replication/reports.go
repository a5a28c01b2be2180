package replication

import (
	"context"

	"github.com/braidmq/braidmq/internal/model/member"
)

// ReportWith sets what this node tells a member that asks how it stands.
func (r *Replicator) ReportWith(report func() member.Report) { r.agent.ReportWith(report) }

// Reports asks members how they stand. One that does not answer before ctx ends has nil.
func (r *Replicator) Reports(ctx context.Context, members []member.Member) []*member.Report {
	return r.agent.Reports(ctx, members)
}
