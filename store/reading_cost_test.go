package store_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
)

func TestSmallMessagesDoNotPayForLargeOnesBetweenThem(t *testing.T) {
	f, image := withLevelLists(t), strings.Repeat("x", 60*limits.KiB)
	for range 100 {
		f.ship(a1, publish("command", "x", f.Head().Version+1), publish("image", image, f.Head().Version+2))
	}
	many := []string{"command"}
	for i := range 40 {
		many = append(many, fmt.Sprint("absent/", i))
	}
	for _, filters := range [][]string{many[:1], many} {
		got := f.coldCost(func() {
			sameMessages(t, "commands", f.matching("command"), f.backlog(t, filters, 0, f.Head().Position))
		})
		if got.LogBytes > 4*limits.PageBytes {
			t.Errorf("100 small messages cost %+v with %d filters", got, len(filters))
		}
	}
}

func TestPageOfValuesThatWereReplacedSinceHasABoundedCost(t *testing.T) {
	const topics, rounds = 200, 30
	f := withLevelLists(t)
	f.logTopics(topics*rounds, put, func(i int) string { return fmt.Sprint("fleet/", i%topics) })
	for name, page := range map[string]func() error{
		"retained": func() error {
			_, err := f.Retained("#", "", topics)
			return err
		},
		"replayed": func() error {
			scan := replayRequest{values: true}.begin(t, f)
			scan.At, scan.Token.ReplayEnd = topics, topics
			_, err := f.Replay([]string{"#"}, scan, false)
			return err
		},
	} {
		if got := f.coldCost(func() { check(t, page()) }); got.LogReads > 3*limits.PageMessages {
			t.Errorf("one page of %s values costs %+v", name, got)
		}
	}
	same(t, "values", topics, len(f.retained(t, "#", topics)))
}

func TestMemberOfAGroupReadsOnlyItsOwnLanesOfWhatIsCarriedOver(t *testing.T) {
	const pattern, count = "$share/g/jobs/#", 5000
	f := withLevelLists(t)
	f.offlineSession("worker", pattern)
	f.logTopics(count, publish, func(i int) string { return fmt.Sprint("jobs/", i) })
	f.sweepAll(store.SweepTerms{Policy: state.Policy{Size: limits.GiB}})
	share := new(state.Share)
	share.Lanes[3], share.Lanes[200] = true, true
	var want, got []*state.Message
	for _, m := range f.log {
		if share.Lanes[share.Lane(m)] {
			want = append(want, m)
		}
	}
	for page := (state.LogPage{}); page.Through < count; got = append(got, page.Messages...) {
		var err error
		page, err = store.Reader{Store: f.Store, Share: share}.Carried(entry.Owner{IsGroup: true, Name: pattern}, page.Through, count)
		check(t, err)
	}
	sameMessages(t, "carried", want, got)
}
