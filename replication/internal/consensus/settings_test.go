package consensus

import (
	"sync"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
)

func TestCompactionAndCampaignKeepTheLongTimeoutOfAFullDisk(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		b := nodes[1]
		b.log.SetFull(syscall.ENOSPC)
		go b.AvoidLeadingWhileFull(c.t.Context(), func(member.ID) bool { return true })
		for name, change := range map[string]func(){
			"compaction": func() { must(c.t, b.compactor.dropFirstEntry(c.t.Context())) },
			"a campaign": b.campaign,
		} {
			c.await("the node has the long timeout", func() bool { return b.raft.ReloadableConfig().HeartbeatTimeout == fullTimeout })
			change()
			if timeout := b.raft.ReloadableConfig().HeartbeatTimeout; timeout != fullTimeout {
				c.t.Errorf("%s set the timeout to %v", name, timeout)
			}
		}
	})
}

func TestCampaignNeverUndoesAChangeOfTheTrailingLogs(t *testing.T) {
	inCluster(t, "Ab", func(c *cluster, nodes []*node) {
		b := nodes[1]
		var campaigns sync.WaitGroup
		defer campaigns.Wait()
		campaigns.Go(func() {
			for range 50_000 {
				b.campaign()
			}
		})
		for trailing := range uint64(50_000) {
			must(c.t, b.settings.change(func(config *raft.ReloadableConfig) { config.TrailingLogs = trailing }))
			if got := b.raft.ReloadableConfig().TrailingLogs; got != trailing {
				c.t.Fatalf("the trailing logs were set to %d, and are %d", trailing, got)
			}
		}
	})
}
