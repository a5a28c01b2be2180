package store

import (
	"errors"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Replay returns the next page of a scan that Replays. It fails with state.ErrPruned
// if retention has overtaken it.
//
// Up to where its token's live began, one topic goes in version order, the newest of
// several go topic by topic, and all else in position order. So does the rest, up to At.
func (reader Reader) Replay(filters []string, scan entry.Scan, skipLate bool) (page state.ReplayPage, err error) {
	s := reader.Store
	if scan.Since != 0 {
		start, err := read(s, nil, func(v *view) (ident.Position, error) { return v.before(scan.Since) })
		if err != nil {
			return state.ReplayPage{}, err
		}
		scan.Since, scan.Token = 0, scan.Token.Advance(min(start, scan.At))
	}
	r := replayer{Reader: reader, filters: filters, skipLate: skipLate, scope: token.ScopeOf(filters), page: &page, room: pageRoom()}
	page.Next = scan
	oneTopic := len(slices.Compact(slices.Clone(filters))) == 1 && !topic.HasWildcard(filters[0])
	switch t := scan.Token; {
	case t.ByTopic() && (!oneTopic || t.Values || t.IsGapAware() || scan.After != ""):
		err = r.byTopic()
	case oneTopic && !t.IsPlain():
		err = r.byVersion()
	default:
		err = r.byPosition()
	}
	if err != nil {
		return state.ReplayPage{}, err
	}
	if served := scan.Token.Served; served.Site != 0 {
		if page.Items, err = s.unserved(page.Items, served, skipLate); err != nil {
			return state.ReplayPage{}, err
		}
	}
	next := page.Next.Token
	if last := len(page.Items) - 1; last >= 0 && !next.ByTopic() {
		page.Items[last].Token = next // it also covers what did not match, and may be plain
	}
	page.Next.Pending = !next.IsPlain() || next.After < scan.At
	return page, nil
}

// replayer fills one page. Its Next is where it has got to.
type replayer struct {
	Reader
	filters  []string
	skipLate bool
	scope    token.Scope
	page     *state.ReplayPage
	room     room
}

func (r *replayer) add(m *state.Message, t token.Token, order state.Order) {
	r.page.Items, r.page.Next.Token = append(r.page.Items, state.Replayed{Message: m, Token: t, Order: order}), t
}

func (r *replayer) byPosition() error {
	scan := &r.page.Next
	through := scan.At
	if !scan.Token.IsPlain() {
		through = scan.Token.Live
	}
	page, err := r.Backlog(r.filters, scan.Token.After, through)
	for _, m := range page.Messages {
		if !r.skipLate || !m.Late {
			r.add(m, scan.Token.Advance(m.Position), state.ByPosition)
		}
	}
	scan.Token = scan.Token.Advance(page.Through)
	return err
}

func (r *replayer) byVersion() error {
	t := &r.page.Next.Token
	return r.readTopics(r.filters, func(v *view) (err error) {
		if err := v.has(t.After, t.Live); err != nil {
			return err
		}
		v.deadline = r.Turn.Deadline()
		h := history{v, v.indexes[0], r.skipLate}
		if t.Last != 0 {
			if t.After, t.Key, err = h.newest(*t); err != nil {
				return err
			}
			t.Last = 0
		}
		done, err := r.addHistory(h)
		if done {
			*t = t.Advance(t.Live)
		}
		return err
	})
}

func (r *replayer) addHistory(h history) (done bool, err error) {
	t := r.page.Next.Token
	slots, err := h.slots(t, r.room.messages)
	if err != nil {
		return false, err
	}
	messages, done, err := h.page(t, slots, &r.room)
	t.Scope, t.LateUntil = r.scope, slots.lateUntil
	for _, m := range messages {
		t = t.AdvanceSorted(m.Ref(), m.Late)
		r.add(m, t, state.ByVersion)
	}
	return done, err
}

// byTopic goes on with the scan's last topic if its token has a key, and then with those that follow.
func (r *replayer) byTopic() error {
	scan := &r.page.Next
	listed, err := r.nextTopics()
	if err != nil {
		return err
	}
	return r.readTopics(listed.names, func(v *view) error {
		t := &scan.Token
		// The retained values are carried over, and need nothing of the log.
		if err := v.has(t.After, t.Live); err != nil && (!t.Values || t.Live > v.head) {
			return err
		}
		v.deadline = r.deadline(r.filters)
		for i, index := range v.indexes {
			if r.room.full() || i > 0 && v.overdue() {
				return nil
			}
			scan.After = index.Topic()
			if done, err := r.addTopic(history{v, index, r.skipLate}); !done {
				return err
			}
			*t = t.NextTopic()
		}
		if scan.After = listed.through; listed.done {
			*t = t.Advance(t.Live)
		}
		return nil
	})
}

func (r *replayer) addTopic(h history) (done bool, err error) {
	t := &r.page.Next.Token
	if t.Values {
		m, err := h.valueOf(h.index.Topic(), t.Live)
		if m != nil {
			t.Key, t.Scope = m.Ref(), r.scope
			r.room.take(m)
			r.add(m, *t, state.AsValue)
		}
		return err == nil, err
	}
	if !t.IsGapAware() {
		if t.Within, t.Key, err = h.newest(*t); err != nil {
			return false, err
		}
	}
	return r.addHistory(h)
}

// nextTopics lists the next topics of a scan that goes by topic.
func (r *replayer) nextTopics() (topicList, error) {
	scan := &r.page.Next
	t := &scan.Token
	// A token does not spell out its topic, which could make it too long to send. Its key's message has that.
	if t.IsGapAware() && scan.After == "" {
		switch m, err := read(r.Store, nil, func(v *view) (*state.Message, error) { return v.message(t.Key.Position) }); {
		case err == nil:
			scan.After = m.Topic
		case t.Values && errors.Is(err, state.ErrPruned):
			// A carried value goes when it is replaced. Starting again repeats values, and misses none.
		default:
			return topicList{}, err
		}
	}
	names := (*view).topicNames
	if t.Values {
		names = (*view).valueNames
	}
	// The reader may have dropped the topic's filter since, or have made the token up.
	if t.Values || !slices.ContainsFunc(r.filters, func(filter string) bool { return topic.Match(filter, scan.After) }) {
		*t = t.NextTopic()
	}
	listed := topicList{done: true}
	for _, filter := range r.filters {
		_, err := read(r.Store, nil, func(v *view) (struct{}, error) {
			return struct{}{}, names(v).addTo(&listed, filter, scan.After, pageOfNames)
		})
		if err != nil {
			return topicList{}, err
		}
		r.Turn.Yield()
	}
	if t.IsGapAware() {
		listed.names = append([]string{scan.After}, listed.names...)
	}
	return listed, nil
}

// before is the last position that was committed before t.
func (v *view) before(t ident.CommitTime) (ident.Position, error) {
	switch {
	case t <= v.retention.Trimmed.Time:
		return 0, state.ErrPruned
	case t > v.retention.Tail.Time:
		return v.head, nil
	}
	mark, err := schema.MarkBefore(v.tables, t)
	for p := max(mark.Position, v.retention.Trimmed.Position); err == nil; {
		var run []*state.Message
		run, err = v.run(p+1, v.head, ruleset.CutPointBytes)
		for _, m := range run {
			if m.Time >= t {
				return p, nil
			}
			p++
		}
	}
	return 0, err
}
