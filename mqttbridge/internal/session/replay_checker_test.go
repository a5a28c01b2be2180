package session_test

import (
	"cmp"
	"maps"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// request is one SUBSCRIBE.
type request struct {
	replay   *entry.Replay
	skipLate bool
	// calm means that the client had all that it had asked for, and did not connect in mid-replay.
	calm bool
}

// history is what one request is to replay, worked out from the whole log.
type history struct {
	at ident.Position
	// owed is in the order of delivery, for as long as it has all its filters.
	owed           []*state.Message
	begun, arrived map[ident.Position]int
	// reshaped means that it has lost a filter, and ended that it was cut short.
	reshaped, ended bool
	// next is where each connection has got to in owed.
	next map[*link]int
}

// replaySubscription is a subscription, and the replay that it is part of.
type replaySubscription struct {
	id       entry.SubscriptionID
	start    ident.Position
	skipLate bool
	history  *history
}

type replaySubscriptions map[string]replaySubscription

func (in replaySubscriptions) wants(m *state.Message, of *history) (qos ident.QoS, wanted bool) {
	for pattern, sub := range in {
		concerns := of == nil && m.Position > sub.start || of != nil && sub.history == of
		if concerns && topic.Match(pattern, m.Topic) && (!m.Late || !sub.skipLate) {
			qos, wanted = max(qos, min(m.QoS, patterns[pattern])), true
		}
	}
	return qos, wanted
}

// replayChecker checks a reader, and the group that it is in, against the promises for replay and retention.
type replayChecker struct {
	nopObserver
	*cluster
	reader *device
	log    []*state.Message
	floor  ident.Position
	// requests are by subscription identifier, which is sharedID for the group.
	requests map[entry.SubscriptionID]*request
	// stored are the subscriptions that the store has, and known those that the session has.
	stored, known replaySubscriptions
	untold        []replaySubscriptions
	histories     map[ident.Version]*history
	// crashed means that some progress may have been lost, and midReplay that the
	// reader's connection began with a replay unfinished.
	crashed, midReplay bool

	// metas and sources are the metadata and the replay of each packet id.
	metas        map[ident.PacketID]entry.Meta
	sources      map[ident.PacketID]*history
	live, shared map[ident.Position]int
	exact        map[ident.Position]bool
	newest       map[*link]ident.Position
	// dropped is the losses that were counted for the reader, and for the group.
	dropped map[bool]int
}

const sharedID entry.SubscriptionID = 1

func (c *replayChecker) applied(event state.Event) {
	switch e := event.(type) {
	case *state.Message:
		c.log = append(c.log, e)
	case state.Dropped:
		c.reached["lost"]++
		c.dropped[e.Owner != entry.Owner{Name: c.reader.name}] += int(e.Count)
	case state.SessionEvent:
		if e.Client != c.reader.name {
			return
		}
		switch change := e.Change.(type) {
		case state.Connected:
			c.known, c.untold = maps.Clone(c.stored), nil
			c.midReplay = slices.ContainsFunc(change.Subscriptions, func(sub state.Subscription) bool { return sub.Scan.Pending })
		case state.Subscribed:
			c.subscribed(change)
			c.untold = append(c.untold, maps.Clone(c.stored))
		case state.Unsubscribed:
			c.change(change.Patterns[0], nil)
			delete(c.stored, change.Patterns[0])
			c.untold = append(c.untold, maps.Clone(c.stored))
		}
	}
}

// change notes that a pattern leaves its replay for another.
func (c *replayChecker) change(pattern string, to *history) {
	if from := c.stored[pattern].history; from != nil && from != to {
		from.reshaped = true
	}
}

func (c *replayChecker) subscribed(change state.Subscribed) {
	c.reached["refused"] += len(change.Refused)
	begins := map[ident.Version][]string{}
	for _, sub := range change.Subscriptions {
		if sub.Scan.RequestHash != 0 && c.histories[sub.Scan.SubscribeVersion] == nil {
			begins[sub.Scan.SubscribeVersion] = append(begins[sub.Scan.SubscribeVersion], sub.Pattern)
		}
	}
	for _, sub := range change.Subscriptions {
		if sub.ID == sharedID {
			continue
		}
		r, round := c.requests[sub.ID], sub.Scan.SubscribeVersion
		switch filters := begins[round]; {
		case filters != nil && c.histories[round] == nil:
			if c.histories[round] = c.newHistory(r, filters); r.calm && c.stored[sub.Pattern].history != nil {
				c.reached["replayed again"]++
			}
		case filters == nil && r.replay != nil && r.calm:
			c.t.Fatalf("%s is not replayed again, though its last replay was over", sub.Pattern)
		case filters == nil && r.replay != nil:
			c.reached["carried on"]++
		}
		in, existed := c.stored[sub.Pattern]
		if !existed {
			in.start = ident.Position(len(c.log))
		}
		c.change(sub.Pattern, c.histories[round])
		in.id, in.history, in.skipLate = sub.ID, c.histories[round], sub.SkipLate
		c.stored[sub.Pattern] = in
	}
}

func byVersion(a, b *state.Message) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Stamp.Version, b.Stamp.Version))
}

func (c *replayChecker) newHistory(r *request, filters []string) *history {
	h := &history{at: ident.Position(len(c.log)), begun: map[ident.Position]int{}, arrived: map[ident.Position]int{}, next: map[*link]int{}}
	for _, m := range c.log[max(c.floor, r.replay.Token.After):] {
		matches := slices.ContainsFunc(filters, func(filter string) bool { return topic.Match(filter, m.Topic) })
		if matches && m.Time >= r.replay.Time && (!m.Late || !r.skipLate) {
			h.owed = append(h.owed, m)
		}
	}
	last := int(r.replay.Last)
	if last > 0 || len(filters) == 1 && !topic.HasWildcard(filters[0]) {
		slices.SortFunc(h.owed, byVersion)
	}
	if all := slices.Clone(h.owed); last > 0 {
		h.owed = nil
		for i, m := range all {
			if i+last >= len(all) || all[i+last].Topic != m.Topic {
				h.owed = append(h.owed, m)
			}
		}
	}
	return h
}

func (c *replayChecker) handled(l *link, event state.SessionEvent) {
	switch event.Change.(type) {
	case state.Subscribed, state.Unsubscribed:
		if l.device == c.reader {
			c.known, c.untold = c.untold[0], c.untold[1:]
		}
	}
}

func (c *replayChecker) cutShort(scan entry.Scan) {
	c.reached["cut short"]++
	c.histories[scan.SubscribeVersion].ended = true
}

func isShared(d session.Delivery) bool { return d.Subscriptions[0] == sharedID }

func (c *replayChecker) begun(l *link, d session.Delivery) {
	switch {
	case isShared(d):
	case d.Dup:
		if c.reached["token sent again"]++; *d.Meta != c.metas[d.ID] && !c.crashed {
			c.t.Fatalf("%+v goes again with %+v, and went with %+v", seen(d), *d.Meta, c.metas[d.ID])
		}
	case d.Meta.Replayed:
		c.metas[d.ID] = *d.Meta
		c.begunReplayed(l, d)
	default:
		c.metas[d.ID] = *d.Meta
		c.begunLive(l, d)
	}
}

// historyOf finds the replay that a delivery is part of.
func (c *replayChecker) historyOf(d session.Delivery) *history {
	for _, sub := range c.known {
		if sub.history != nil && sub.id == d.Subscriptions[0] {
			return sub.history
		}
	}
	c.t.Fatalf("%+v is replayed for no subscription", seen(d))
	return nil
}

func (c *replayChecker) begunReplayed(l *link, d session.Delivery) {
	h, m := c.historyOf(d), d.Message
	i := slices.IndexFunc(h.owed, func(owed *state.Message) bool { return owed.Position == m.Position })
	if qos, wanted := c.known.wants(m, h); i < 0 || !wanted || qos != d.QoS {
		c.t.Fatalf("replays %+v, which is number %d of those owed, and wanted at QoS %d: %t", seen(d), i, qos, wanted)
	}
	if h.begun[m.Position]++; h.begun[m.Position] > 1 && !c.crashed {
		c.t.Fatalf("replays %+v twice", seen(d))
	}
	if len(h.next) > 0 && h.next[l] == 0 {
		c.reached["resumed in mid-replay"]++
	}
	if h.reshaped {
		c.reached["reshaped"]++
	} else if i < h.next[l] {
		c.t.Fatalf("replays %+v out of order", seen(d))
	}
	h.next[l] = i + 1
	c.sources[d.ID] = h
	for j, other := range h.owed {
		if t := d.Meta.Token; !h.reshaped && (!t.ByTopic() || other.Topic == m.Topic) && t.Covers(other.Ref()) != (j <= i) {
			c.t.Fatalf("the token %+v of %+v is wrong about position %d", t, seen(d), other.Position)
		}
	}
}

func (c *replayChecker) begunLive(l *link, d session.Delivery) {
	m := d.Message
	if qos, wanted := c.known.wants(m, nil); !wanted || qos != d.QoS || m.Position <= c.newest[l] || d.Meta.Token != token.Plain(m.Position) {
		c.t.Fatalf("began %+v with %+v after position %d; wanted at QoS %d: %t", seen(d), d.Meta, c.newest[l], qos, wanted)
	}
	c.newest[l] = m.Position
	for _, h := range c.histories {
		for _, owed := range h.owed {
			if _, wanted := c.known.wants(owed, h); wanted && h.at < m.Position && !h.ended && h.begun[owed.Position] == 0 {
				c.t.Fatalf("began %+v before position %d was replayed", seen(d), owed.Position)
			}
		}
	}
}

func (*replayChecker) written(*link, packet)           {}
func (*replayChecker) reported(*link, *entry.Progress) {}

func (c *replayChecker) arrived(_ *link, d session.Delivery) {
	p := d.Message.Position
	switch {
	case isShared(d):
		if c.shared[p]++; d.QoS == 2 && c.shared[p] > 1 {
			c.t.Fatalf("the group got %+v twice", seen(d))
		}
	case d.Meta.Replayed:
		if h := c.sources[d.ID]; d.QoS > 0 {
			h.arrived[p]++
		}
	default:
		if c.live[p]++; d.QoS == 2 && c.exact[p] {
			c.t.Fatalf("%+v arrived twice", seen(d))
		}
		c.exact[p] = d.QoS == 2
	}
}
