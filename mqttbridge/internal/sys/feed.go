package sys

import (
	"math/bits"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/topic"
)

// topicSet has a bit for each value of a Sample.
type topicSet uint64

func (s *topicSet) pop() int {
	i := bits.TrailingZeros64(uint64(*s))
	*s &= *s - 1
	return i
}

// Feed tracks the $SYS messages that one connection is owed. It queues nothing, so a client that falls behind gets each
// topic's latest value. It is not safe for concurrent use.
type Feed struct {
	sample Sample
	// subs has only the subscriptions that match a topic, which bounds their number.
	subs    []subscription
	changed topicSet
}

type subscription struct {
	entry.Filter
	// topics are those that the filter matches, and retained those that are yet to be sent as retained values.
	topics, retained topicSet
}

// Message is one delivery.
type Message struct {
	Topic, Payload string
	Retain         bool
	Subscriptions  []entry.SubscriptionID
}

// Update makes the subscribed topics that have changed due. It must be the first call on a Feed.
func (f *Feed) Update(sample Sample) {
	var subscribed topicSet
	for _, sub := range f.subs {
		subscribed |= sub.topics
	}
	for i, old := range f.sample {
		if old != sample[i] {
			f.changed |= subscribed & (1 << i)
		}
	}
	f.sample = sample
}

// Subscribe makes the filter's topics due as retained values, as its Retain Handling says.
func (f *Feed) Subscribe(filter entry.Filter) {
	sub, existed := f.addFilter(filter)
	if sub != nil && (filter.RetainHandling == entry.SendRetained || filter.RetainHandling == entry.SendRetainedIfNew && !existed) {
		sub.retained = sub.topics
	}
}

// Resume adds a filter of an earlier connection, which may have been to another node. All its topics count as changed.
func (f *Feed) Resume(filter entry.Filter) {
	if sub, _ := f.addFilter(filter); sub != nil {
		f.changed |= sub.topics
	}
}

// addFilter adds or replaces a subscription. It returns nil for a filter that matches no topic.
func (f *Feed) addFilter(filter entry.Filter) (_ *subscription, existed bool) {
	if i := slices.IndexFunc(f.subs, func(sub subscription) bool { return sub.Pattern == filter.Pattern }); i >= 0 {
		f.subs[i].Filter = filter
		return &f.subs[i], true
	}
	sub := subscription{Filter: filter}
	for i, v := range f.sample {
		if topic.Match(filter.Pattern, v.topic) {
			sub.topics |= 1 << i
		}
	}
	if sub.topics == 0 {
		return nil, false
	}
	f.subs = append(f.subs, sub)
	return &f.subs[len(f.subs)-1], false
}

// Unsubscribe removes a subscription, if it exists.
func (f *Feed) Unsubscribe(pattern string) {
	f.subs = slices.DeleteFunc(f.subs, func(sub subscription) bool { return sub.Pattern == pattern })
}

// Empty reports whether the Feed has no subscription.
func (f *Feed) Empty() bool { return len(f.subs) == 0 }

// Next returns the next message that is due. A change is sent once for all the subscriptions that match it.
func (f *Feed) Next() (m Message, ok bool) {
	for s := range f.subs {
		if sub := &f.subs[s]; sub.retained != 0 {
			sub.addTo(&m, f.sample[sub.retained.pop()])
			m.Retain = true
			return m, true
		}
	}
	for f.changed != 0 && m.Topic == "" {
		i := f.changed.pop()
		for s := range f.subs {
			if sub := &f.subs[s]; sub.topics&(1<<i) != 0 {
				sub.addTo(&m, f.sample[i])
			}
		}
	}
	return m, m.Topic != ""
}

func (s *subscription) addTo(m *Message, v value) {
	m.Topic, m.Payload, m.Retain = v.topic, v.payload, m.Retain || s.RetainAsPublished
	if s.ID != 0 {
		m.Subscriptions = append(m.Subscriptions, s.ID)
	}
}
