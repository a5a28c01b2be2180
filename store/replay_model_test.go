package store_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/model/wire"
)

const replayGeneration ident.Generation = 7

// replayRequest is what a reader asks for, and the model of its answer. With none of
// after, since and values, it is from the earliest.
type replayRequest struct {
	filters []string
	after   ident.Position
	since   ident.CommitTime
	// asAgo words since as a duration.
	asAgo    bool
	last     int
	skipLate bool
	values   bool
}

func (a replayRequest) String() string {
	type fields replayRequest
	return fmt.Sprintf("%+v", fields(a))
}

func (a replayRequest) oneTopic() bool {
	return !topic.HasWildcard(a.filters[0]) && !slices.ContainsFunc(a.filters, func(f string) bool { return f != a.filters[0] })
}

func (a replayRequest) matches(m *state.Message) bool {
	return slices.ContainsFunc(a.filters, func(filter string) bool { return topic.Match(filter, m.Topic) })
}

// live is what the reader is sent of a part of the log that it follows.
func (a replayRequest) live(log []*state.Message) []*state.Message {
	return slices.DeleteFunc(slices.Clone(log), func(m *state.Message) bool { return !a.matches(m) || a.skipLate && m.Late })
}

func inVersionOrder(messages []*state.Message) []*state.Message {
	return slices.SortedStableFunc(slices.Values(messages), func(a, b *state.Message) int { return a.Stamp.Compare(b.Stamp) })
}

// answer is what f must send ahead of live messages.
func (a replayRequest) answer(f *fixture) (messages []*state.Message) {
	selected := slices.DeleteFunc(a.live(f.log[max(a.after, f.Retention().Floor.Position):]), func(m *state.Message) bool { return m.Time < a.since })
	if a.values {
		selected = slices.DeleteFunc(slices.Clone(f.log), func(m *state.Message) bool { return !a.matches(m) || !m.Retain })
	} else if a.last == 0 && !a.oneTopic() {
		return selected
	}
	topics := map[string][]*state.Message{}
	for _, m := range selected {
		topics[m.Topic] = append(topics[m.Topic], m)
	}
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		switch sorted := inVersionOrder(topics[name]); {
		case a.values && len(sorted[len(sorted)-1].Payload) == 0:
		case a.values:
			messages = append(messages, sorted[len(sorted)-1])
		case a.last != 0:
			messages = append(messages, sorted[max(len(sorted)-a.last, 0):]...)
		default:
			messages = append(messages, sorted...)
		}
	}
	return messages
}

// begin goes by way of the user's words.
func (a replayRequest) begin(t tester, f *fixture) entry.Scan {
	t.Helper()
	from := "earliest"
	switch {
	case a.values:
		return replay.Values(f.Head())
	case a.after != 0:
		from = token.Plain(a.after).Text(replayGeneration)
	case a.since != 0 && a.asAgo && a.since <= f.Head().Time:
		from = (time.Duration(f.Head().Time-a.since) * time.Millisecond).String()
	case a.since != 0:
		from = a.since.Time().Format(time.RFC3339Nano)
	}
	scan, err := a.beginFrom(f, from, a.last)
	check(t, err)
	return scan
}

func (a replayRequest) beginFrom(f *fixture, from string, last int) (entry.Scan, error) {
	options := replay.Options{From: from, SkipLate: a.skipLate}
	if last != 0 {
		options.Last = strconv.Itoa(last)
	}
	r, err := options.Parse(replayGeneration, a.filters)
	if err != nil {
		return entry.Scan{}, err
	}
	return replay.Begin(r, f.Head(), f.Retention().Floor)
}

// resume is a new subscription from a token. It repeats last wherever that is to be ignored.
func (a replayRequest) resume(f *fixture, from token.Token) (entry.Scan, error) {
	if from.IsPlain() {
		a.last = 0
	}
	return a.beginFrom(f, from.Text(replayGeneration), a.last)
}

// scanAfter is what a session stores once it has sent item, in the middle of a page.
func scanAfter(t tester, scan entry.Scan, item state.Replayed) entry.Scan {
	if scan.Token, scan.Since, scan.After = item.Token, 0, ""; item.Token.ByTopic() {
		scan.After = item.Message.Topic
	}
	r := wire.NewReader(scan.Append(nil))
	scan = entry.ReadScan(r)
	check(t, r.Finish())
	return scan
}

// eachPage visits the pages of scan, until the end or an error.
func (a replayRequest) eachPage(t tester, f *fixture, scan entry.Scan, visit func(state.ReplayPage)) error {
	t.Helper()
	for scan.Pending {
		page, err := f.Replay(a.filters, scan, a.skipLate)
		if err != nil {
			return err
		}
		if checkPage(t, messagesOf(page)); page.Next == scan {
			t.Fatalf("%v is stuck at %+v", a, scan)
		}
		visit(page)
		scan = page.Next
	}
	if scan.Token != token.Plain(scan.At) {
		t.Fatalf("%v ends at %+v", a, scan)
	}
	return nil
}

// read returns all that scan gives, and what it gave before an error.
func (a replayRequest) read(t tester, f *fixture, scan entry.Scan) (all state.ReplayPage, _ error) {
	t.Helper()
	err := a.eachPage(t, f, scan, func(page state.ReplayPage) { all.Items = append(all.Items, page.Items...) })
	return all, err
}

func (a replayRequest) expect(t tester, what string, f *fixture, scan entry.Scan, want []*state.Message) []state.Replayed {
	t.Helper()
	all, err := a.read(t, f, scan)
	check(t, err)
	sameMessages(t, fmt.Sprintf("%v %s, from %+v", a, what, scan.Token), want, messagesOf(all))
	return all.Items
}

// follow reads the answer of the first node. Then it stops after some message and goes
// on with the next node, whose log is longer, and so on. It must miss and repeat nothing.
func (a replayRequest) follow(t tester, nodes []*fixture, stops func(delivered int) []int) {
	t.Helper()
	a.followFrom(t, nodes, a.begin(t, nodes[0]), a.answer(nodes[0]), stops)
}

func (a replayRequest) followFrom(t tester, nodes []*fixture, scan entry.Scan, want []*state.Message, stops func(int) []int) {
	t.Helper()
	items := a.expect(t, "as asked", nodes[0], scan, want)
	if len(nodes) == 1 || len(items) == 0 {
		return
	}
	next := nodes[1]
	for _, stop := range stops(len(items)) {
		item, rest := items[stop], want[stop+1:]
		a.expect(t, "in a stored session", next, scanAfter(t, scan, item), rest)
		rest = slices.Concat(rest, a.live(next.log[scan.At:]))
		if item.Token.IsPlain() && a.oneTopic() {
			rest = inVersionOrder(rest)
		}
		resumed, err := a.resume(next, item.Token)
		check(t, err)
		a.followFrom(t, nodes[1:], resumed, rest, stops)
	}
}
