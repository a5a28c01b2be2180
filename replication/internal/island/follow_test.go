package island_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// link ships each batch so that it is applied after lag, from upAt until ctx ends.
func (s *site) link(ctx context.Context, upAt time.Time, lag time.Duration) {
	type travelling struct {
		batch entry.Batch
		due   time.Time
	}
	var queue []travelling
	for wake.Sleep(ctx, max(time.Until(upAt), 10*time.Millisecond)) {
		if batch := s.next(); batch.Count > 0 {
			queue = append(queue, travelling{batch, time.Now().Add(lag)})
		}
		for ; len(queue) > 0 && time.Until(queue[0].due) <= 0; queue = queue[1:] {
			s.commit(queue[0].batch)
		}
	}
	for _, late := range queue {
		s.commit(late.batch)
	}
}

// The cluster is always behind, so the island can end only by standing still.
func TestUnderSteadyTrafficTheIslandEndsAndEachEntryIsDeliveredOnce(t *testing.T) {
	for seed := range uint64(8) {
		t.Run("seed="+strconv.FormatUint(seed, 10), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, random := newSite(t), rand.New(rand.NewPCG(seed, 0))
				upTo := func(ms int) time.Duration { return time.Duration(random.IntN(ms)) * time.Millisecond }
				upAt, lag := time.Now().Add(upTo(5000)), 30*time.Millisecond+upTo(1500)
				ctx, stop := context.WithTimeout(t.Context(), time.Minute)
				var (
					traffic sync.WaitGroup
					want    []string
				)
				defer traffic.Wait()
				defer stop()
				traffic.Go(func() { s.link(ctx, upAt, lag) })
				traffic.Go(func() {
					for wake.Sleep(ctx, 13*time.Millisecond) {
						want = append(want, strconv.Itoa(len(want)))
						s.publish(want[len(want)-1])
					}
				})
				for range 2 {
					time.Sleep(upTo(500))
					s.cut()
					must(t, s.island.Follow(ctx))
					if time.Now().Before(upAt) {
						t.Error("the island ended while it was cut off")
					}
					time.Sleep(upTo(100)) // the cluster goes on until the node has its lock
					s.rejoin()
				}
				stop()
				traffic.Wait()
				s.ship()
				expect(t, s.delivered, want...)
			})
		})
	}
}

func TestIslandServesOnWhenTheLinkFailsAgainDuringTheHandOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.cut()
		ended := make(chan error, 1)
		go func() { ended <- s.island.Follow(t.Context()) }()
		synctest.Wait()
		noop := s.next()
		s.publish("before")
		synctest.Wait()
		s.commit(noop)
		time.Sleep(100 * time.Millisecond)
		s.publish("while it stands still")
		time.Sleep(time.Minute)
		if len(ended) > 0 {
			t.Fatalf("the island ended ahead of the cluster: %v", <-ended)
		}
		s.ship()
		must(t, <-ended)
		expect(t, s.delivered, "before", "while it stands still")
	})
}

// The cluster has applied the same entries, and published the will by itself.
func TestWillThatFallsDueInFinishIsLeftToTheCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.cut()
		s.connect("device", "gone", 0)
		s.ship()
		must(t, s.island.Follow(t.Context()))
		must(t, s.island.Finish())
		session, err := s.store.Session("device")
		must(t, err)
		s.append(entry.Entry{Client: "device", Epoch: session.Epoch, Op: &entry.Disconnect{Expiry: 3600}})
		s.ship()
		s.rejoin()
		s.ship()
		if logged := s.store.Head().Position; logged != 1 {
			t.Errorf("the will was logged %d times", logged)
		}
	})
}
