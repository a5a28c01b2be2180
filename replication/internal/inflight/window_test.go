package inflight_test

import (
	"slices"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/inflight"
)

const ms = time.Millisecond

// cluster is a model in simulated time. It applies one batch at a time, at a fixed rate.
type cluster struct {
	rate      int // cost a second
	now, idle time.Time
	origins   []*origin
}

// origin always has more to ship. It hears of each apply after its link's delay.
type origin struct {
	*inflight.Window
	link    time.Duration
	sent    ident.Seq
	due     []time.Time
	shipped int
}

func newCluster(rate int) *cluster { return &cluster{rate: rate, now: time.Unix(1, 0)} }

func (c *cluster) add(link time.Duration) *origin {
	o := &origin{Window: inflight.New(), link: link}
	c.origins = append(c.origins, o)
	return o
}

// run returns the share of the rate that was used, and the median wait that a bystander would have had.
func (c *cluster) run(d time.Duration) (used float64, wait time.Duration) {
	var waits []time.Duration
	for _, o := range c.origins {
		o.shipped = 0
	}
	for end := c.now.Add(d); c.now.Before(end); c.now = c.now.Add(ms / 10) {
		if c.idle.Before(c.now) {
			c.idle = c.now
		}
		for _, o := range c.origins {
			for len(o.due) > 0 && !o.due[0].After(c.now) {
				o.due = o.due[1:]
				o.Applied(o.sent-ident.Seq(len(o.due)), c.now)
			}
			for o.Open() && len(o.due) < limits.BatchesInFlight {
				cost := o.BatchCost()
				c.idle = c.idle.Add(time.Duration(cost) * time.Second / time.Duration(c.rate))
				o.sent, o.due, o.shipped = o.sent+1, append(o.due, c.idle.Add(o.link)), o.shipped+cost
				o.Sent(o.sent, cost, c.now)
				used += float64(cost) / float64(c.rate) / d.Seconds()
			}
		}
		waits = append(waits, c.idle.Sub(c.now))
	}
	slices.Sort(waits)
	return used, waits[len(waits)/2]
}

func (c *cluster) expect(t *testing.T, mostWait time.Duration) {
	t.Helper()
	c.run(4 * time.Second)
	if used, wait := c.run(4 * time.Second); used < 0.95 || wait > mostWait {
		t.Errorf("%.0f%% of the rate is used and a bystander waits %v, want 95%% and at most %v", 100*used, wait, mostWait)
	}
}

func TestWindowFillsTheLinkAndKeepsTheQueueShort(t *testing.T) {
	for name, tc := range map[string]struct {
		rate           int
		link, mostWait time.Duration
	}{
		"a fast cluster": {200 * limits.MiB, ms / 2, 12 * ms},
		"a slow cluster": {20 * limits.MiB, ms, 20 * ms},
		"a distant one":  {60 * limits.MiB, 40 * ms, 65 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(tc.rate)
			c.add(tc.link)
			c.expect(t, tc.mostWait)
		})
	}
}

func TestWindowFollowsALinkThatChanges(t *testing.T) {
	c := newCluster(60 * limits.MiB)
	o := c.add(ms)
	c.expect(t, 15*ms)
	o.link = 40 * ms
	c.expect(t, 65*ms)
	o.link = ms
	c.expect(t, 15*ms)
}

func TestOriginsThatComeLateShareTheRateAndDoNotLengthenTheQueue(t *testing.T) {
	c := newCluster(100 * limits.MiB)
	for _, link := range []time.Duration{ms / 2, ms, ms} {
		c.add(link)
		c.run(time.Second)
	}
	c.run(20 * time.Second)
	c.expect(t, 20*ms)
	for i, o := range c.origins {
		if share := float64(o.shipped) / float64(4*c.rate); share < 0.1 {
			t.Errorf("origin %d has %.0f%% of the rate", i, 100*share)
		}
	}
}

func TestOneLongPauseDoesNotRaiseTheBase(t *testing.T) {
	c := newCluster(60 * limits.MiB)
	c.add(ms)
	c.run(time.Second)
	c.idle = c.now.Add(time.Second)
	c.run(time.Second + 100*ms)
	if used, wait := c.run(time.Second); used < 0.95 || wait > 15*ms {
		t.Errorf("%.0f%% of the rate is used, and a bystander waits %v", 100*used, wait)
	}
}
