package membership

import (
	"context"
	"sync"

	"github.com/braidmq/braidmq/internal/model/member"
)

// ReportWith sets what this node tells a member that asks how it stands.
func (a *Agent) ReportWith(report func() member.Report) { a.report.Store(&report) }

// Reports asks all the members at once. One that does not answer before ctx ends has nil.
func (a *Agent) Reports(ctx context.Context, members []member.Member) []*member.Report {
	reports := make([]*member.Report, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		if m.Alive {
			asking.Go(func() {
				if d, err := a.ask(ctx, member.Peer{ID: m.ID, Addr: m.Addr}, question{Report: true}); err == nil {
					reports[i] = d.Report
				}
			})
		}
	}
	asking.Wait()
	return reports
}
