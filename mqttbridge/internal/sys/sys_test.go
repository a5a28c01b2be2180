package sys

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
)

func (s Sample) payload(name string) string {
	return s[slices.IndexFunc(s, func(v value) bool { return v.topic == "$SYS/broker/"+name })].payload
}

func TestLoadIsTheSameHoweverOftenAnEvenRateIsSampled(t *testing.T) {
	for _, every := range []time.Duration{time.Second, UpdateInterval, 5 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			board := NewSampler(func() (f Stats) {
				f.Totals[PublishesIn] = 10 * uint64(time.Since(began)/time.Second)
				return f
			})
			var sample Sample
			for time.Since(began) < 5*time.Minute {
				time.Sleep(every)
				sample = board.Sample(0)
			}
			// 600 a minute, times 1 - exp(-5 minutes / window).
			for name, want := range map[string]string{
				"uptime": "300 seconds", "publish/messages/received": "3000", "load/publish/sent/1min": "0.00",
				"load/publish/received/1min": "595.96", "load/publish/received/5min": "379.27", "load/publish/received/15min": "170.08",
			} {
				if got := sample.payload(name); got != want {
					t.Errorf("sampled every %s, %s is %q, want %q", every, name, got, want)
				}
			}
		})
	}
}

func TestBoardReadsOnlyForSamplesThatAreTooOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reads := 0
		board := NewSampler(func() Stats { reads++; return Stats{} })
		for range 10 {
			board.Sample(time.Second)
			time.Sleep(400 * time.Millisecond)
		}
		if time.Sleep(time.Hour); reads != 4 {
			t.Errorf("the figures were read %d times, want 4", reads)
		}
	})
}

func clients(connected, most uint64) Sample {
	return render(&Stats{Connected: connected, MostConnected: most, Sessions: 9}, new(loads), "v1", 0)
}

func expectDue(t *testing.T, f *Feed, want string) {
	t.Helper()
	var got []string
	for m, due := f.Next(); due; m, due = f.Next() {
		got = append(got, fmt.Sprint(m.Topic[strings.LastIndexByte(m.Topic, '/')+1:], "=", m.Payload, map[bool]string{true: "R"}[m.Retain], m.Subscriptions))
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("due are %s, want %s", got, want)
	}
}

const (
	connected = "$SYS/broker/clients/connected"
	maximum   = "$SYS/+/+/maximum"
)

func TestFeedGivesRetainedValuesAndThenTheLatestOfEachChangeOnce(t *testing.T) {
	var f Feed
	f.Update(clients(1, 1))
	f.Subscribe(entry.Filter{Pattern: connected, ID: 1})
	f.Subscribe(entry.Filter{Pattern: "$SYS/+/clients/connected/#", ID: 2})
	f.Subscribe(entry.Filter{Pattern: maximum, RetainAsPublished: true})
	expectDue(t, &f, "connected=1R[1] connected=1R[2] maximum=1R[]")
	f.Update(clients(1, 1))
	expectDue(t, &f, "")
	f.Update(clients(2, 2))
	f.Update(clients(3, 3))
	expectDue(t, &f, "connected=3[1 2] maximum=3R[]")
	f.Update(clients(4, 4))
	f.Unsubscribe(maximum)
	f.Unsubscribe(connected)
	expectDue(t, &f, "connected=4[2]")
}

func TestFeedObeysRetainHandling(t *testing.T) {
	var f Feed
	f.Update(clients(1, 1))
	f.Subscribe(entry.Filter{Pattern: maximum, RetainHandling: entry.SendNoRetained})
	f.Resume(entry.Filter{Pattern: connected})
	expectDue(t, &f, "connected=1[]")
	f.Subscribe(entry.Filter{Pattern: connected, RetainHandling: entry.SendRetainedIfNew})
	expectDue(t, &f, "")
	f.Unsubscribe(connected)
	f.Subscribe(entry.Filter{Pattern: connected, RetainHandling: entry.SendRetainedIfNew})
	f.Subscribe(entry.Filter{Pattern: maximum})
	expectDue(t, &f, "maximum=1R[] connected=1R[]")
}

func TestFeedHasABitForEveryTopicAndKeepsNoFilterWithout(t *testing.T) {
	var f Feed
	f.Update(clients(0, 0))
	for _, pattern := range []string{"#", "+/broker/uptime", "$SYS/none"} {
		if f.Subscribe(entry.Filter{Pattern: pattern}); !f.Empty() {
			t.Fatalf("%s matches a topic", pattern)
		}
	}
	f.Subscribe(entry.Filter{Pattern: "$SYS/#"})
	seen := map[string]bool{}
	for m, due := f.Next(); due; m, due = f.Next() {
		seen[m.Topic] = true
	}
	if len(seen) != len(f.sample) {
		t.Errorf("got %d topics of %d", len(seen), len(f.sample))
	}
}
