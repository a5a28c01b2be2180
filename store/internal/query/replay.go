package query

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
	"github.com/braidmq/braidmq/store/internal/topics"
)

// Replay returns the next page of the history that a subscription has asked for. It fails with state.ErrPruned if
// retention has trimmed what the scan still needs.
//
// Up to the token's ReplayEnd, a single topic is sent in version order. A request for the last messages or the retained
// value of each of several topics is sent topic by topic. Everything else, up to scan.At, is sent in position order.
func (r Reader) Replay(filters []string, scan entry.Scan, skipLate bool) (state.ReplayPage, error) {
	if scan.Since != 0 {
		start, err := Read(r.Store, func(v *View) (ident.Position, error) { return v.lastBefore(scan.Since) })
		if err != nil {
			return state.ReplayPage{}, err
		}
		scan.Since, scan.Token = 0, scan.Token.Advance(min(start, scan.At))
	}
	page := state.ReplayPage{Next: scan}
	filler := replayer{Reader: r, filters: filters, skipLate: skipLate, scope: token.ScopeOf(filters), page: &page, space: newPageSpace()}
	oneTopic := len(slices.Compact(slices.Clone(filters))) == 1 && !topic.HasWildcard(filters[0])
	var err error
	switch t := scan.Token; {
	// A fresh request for the last messages of just one topic falls to the second case.
	case t.ByTopic() && (!oneTopic || t.Values || t.IsGapAware() || scan.After != ""):
		err = filler.byTopic()
	case oneTopic && !t.IsPlain():
		err = filler.byVersion()
	default:
		err = filler.byPosition()
	}
	if served := scan.Token.ServedByIsland; err == nil && served.Site != 0 {
		page.Items, err = r.dropServed(page.Items, served, skipLate)
	}
	if err != nil {
		return state.ReplayPage{}, err
	}
	next := page.Next.Token
	if last := len(page.Items) - 1; last >= 0 && !next.ByTopic() {
		page.Items[last].Token = next // This token also covers what did not match, and may be plain.
	}
	page.Next.Pending = !next.IsPlain() || next.After < scan.At
	return page, nil
}

// replayer fills one page, and keeps page.Next at the point that it has reached.
type replayer struct {
	Reader
	filters  []string
	skipLate bool
	scope    token.Scope
	page     *state.ReplayPage
	space    pageSpace
}

func (r *replayer) add(m *state.Message, t token.Token, order state.Order) {
	r.page.Items, r.page.Next.Token = append(r.page.Items, state.Replayed{Message: m, Token: t, Order: order}), t
}

func (r *replayer) byPosition() error {
	scan := &r.page.Next
	through := scan.At
	if !scan.Token.IsPlain() {
		through = scan.Token.ReplayEnd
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
	return withView(r.Store, r.filters, func(v *View) error {
		if err := v.CheckRange(t.After, t.ReplayEnd); err != nil {
			return err
		}
		v.deadline = r.Turn.Deadline()
		h, err := v.historyOf(v.Indexes[0], r.skipLate)
		if err != nil {
			return err
		}
		if t.Last != 0 {
			if t.After, t.Key, err = h.startOfNewest(*t); err != nil {
				return err
			}
			t.Last = 0
		}
		done, err := r.addHistory(h)
		if done {
			*t = t.Advance(t.ReplayEnd)
		}
		return err
	})
}

// addHistory adds the next messages of one topic, and reports whether they were the last.
func (r *replayer) addHistory(h history) (done bool, err error) {
	t := r.page.Next.Token
	slots, err := h.readIndex(t, r.space.messages)
	if err != nil {
		return false, err
	}
	messages, done, err := h.readPage(t, slots, &r.space)
	t.Scope, t.LateUntil = r.scope, slots.lateUntil
	for _, m := range messages {
		t = t.AdvanceSorted(m.Ref(), m.Late)
		r.add(m, t, state.ByVersion)
	}
	return done, err
}

// byTopic finishes the scan's current topic, if the token has a key in it, and goes on with the topics that follow.
func (r *replayer) byTopic() error {
	scan := &r.page.Next
	listed, err := r.nextTopics()
	if err != nil {
		return err
	}
	return withView(r.Store, listed.names, func(v *View) error {
		t := &scan.Token
		// The retained values are carried over, and need nothing of the log.
		if err := v.CheckRange(t.After, t.ReplayEnd); err != nil && (!t.Values || t.ReplayEnd > v.Head) {
			return err
		}
		v.deadline = r.deadline(r.filters)
		for i, index := range v.Indexes {
			if r.space.isFull() || i > 0 && v.mustEndPage() {
				return nil
			}
			scan.After = index.Topic()
			if done, err := r.addTopic(v, index); !done {
				return err
			}
			*t = t.NextTopic()
		}
		scan.After = listed.through
		if listed.done {
			*t = t.Advance(t.ReplayEnd)
		}
		return nil
	})
}

// addTopic adds one topic's value or its newest messages, and reports whether the topic is finished.
func (r *replayer) addTopic(v *View, index topics.Index) (done bool, err error) {
	t := &r.page.Next.Token
	if t.Values {
		m, err := v.valueOf(index.Topic(), t.ReplayEnd)
		if m != nil {
			t.Key, t.Scope = m.Ref(), r.scope
			r.space.take(m)
			r.add(m, *t, state.AsValue)
		}
		return err == nil, err
	}
	h, err := v.historyOf(index, r.skipLate)
	if err != nil {
		return false, err
	}
	if !t.IsGapAware() {
		if t.TopicAfter, t.Key, err = h.startOfNewest(*t); err != nil {
			return false, err
		}
	}
	return r.addHistory(h)
}

func (r *replayer) nextTopics() (topicList, error) {
	scan := &r.page.Next
	t := &scan.Token
	// A token holds no topic name, which could make it too long to send. The message at its key has the name.
	if t.IsGapAware() && scan.After == "" {
		m, err := Read(r.Store, func(v *View) (*state.Message, error) { return v.Message(t.Key.Position) })
		switch {
		case err == nil:
			scan.After = m.Topic
		case t.Values && errors.Is(err, state.ErrPruned):
			// A carried-over value is deleted when it is replaced. Starting again repeats values, but misses none.
		default:
			return topicList{}, err
		}
	}
	// The client may have dropped this topic's filter since, or may have made the token up.
	if t.Values || !slices.ContainsFunc(r.filters, func(filter string) bool { return topic.Match(filter, scan.After) }) {
		*t = t.NextTopic()
	}
	listed := topicList{done: true}
	for _, filter := range r.filters {
		err := withView(r.Store, nil, func(v *View) error {
			return nameTable{View: v, ofValues: t.Values}.addMatches(&listed, filter, scan.After, pageOfNames)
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

// lastBefore returns the last position that was committed before t.
func (v *View) lastBefore(t ident.CommitTime) (ident.Position, error) {
	switch {
	case t <= v.Retention.Trimmed.Time:
		return 0, state.ErrPruned
	case t > v.Retention.Tail.Time:
		return v.Head, nil
	}
	cut, err := schema.CutPointBefore(v.Tables, t)
	for p := max(cut.Position, v.Retention.Trimmed.Position); err == nil; {
		var run []*state.Message
		run, err = v.ReadRange(p+1, v.Head, ruleset.CutPointBytes)
		for _, m := range run {
			if m.Time >= t {
				return p, nil
			}
			p++
		}
	}
	return 0, err
}
