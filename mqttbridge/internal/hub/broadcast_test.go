package hub_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
)

func TestOnlyABroadcastIsSentInTurnsAndABlockedWriteLosesItsTurn(t *testing.T) {
	for subscribers, atOnce := range map[int]int{1000: 1000, 2000: fair.HalfTheCores()} {
		synctest.Test(t, func(t *testing.T) {
			h, all := hub.New(10), make([]*subscriber, subscribers)
			for i := range all {
				all[i] = newSubscriber(h, ident.Version(i+1), "")
			}
			all[0].publish(11)
			var (
				sending atomic.Int64
				writers sync.WaitGroup
			)
			for _, l := range all {
				writers.Go(func() {
					l.inbox.AwaitBroadcastTurn(t.Context()) // The turn is never ended.
					sending.Add(1)
				})
			}
			synctest.Wait()
			if got := sending.Load(); got != int64(atOnce) {
				t.Errorf("%d of %d send at once, want %d", got, subscribers, atOnce)
			}
			writers.Wait()
		})
	}
}
