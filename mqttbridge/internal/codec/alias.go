package codec

import (
	"fmt"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/small"
)

// topicAlias stands for a topic, on one connection and in one direction. Zero is none.
type topicAlias uint16

// inboundAliases has the topic of alias n at index n-1. It grows as the client sets aliases.
type inboundAliases []string

// resolve returns the topic of a PUBLISH that has an alias. A name that is not empty sets the alias.
func (a *inboundAliases) resolve(alias topicAlias, name string) (string, error) {
	if alias == 0 || alias > limits.TopicAliases { // [MQTT-3.3.2-8] [MQTT-3.3.2-9]
		return "", WithReason(packets.ErrTopicAliasInvalid,
			fmt.Sprintf("topic alias %d is not between 1 and %d", alias, limits.TopicAliases))
	}
	if missing := int(alias) - len(*a); missing > 0 {
		*a = append(*a, make([]string, missing)...)
	}
	known := &(*a)[alias-1]
	if name != "" && name != *known {
		*known = strings.Clone(name) // name points into the read buffer.
	}
	if *known == "" {
		return "", violation("topic alias %d has not been set on this connection", alias) // 3.3.4
	}
	return *known, nil
}

// maxAliasedTopic keeps publishers of long topics from filling the memory of every subscriber's connection.
const maxAliasedTopic = 1 * limits.KiB

// outboundAliases gives out aliases in rotation, so that a new topic replaces the oldest.
type outboundAliases struct {
	last    topicAlias
	topics  []string // Alias n is at index n-1.
	byTopic small.Map[string, topicAlias]
}

// chooseAlias returns a topic's alias, if any, and whether the client knows it. Only setAlias records a new one, because the
// packet may yet prove too large.
func (w *Writer) chooseAlias(name string) (alias topicAlias, known bool) {
	a := w.aliases
	switch {
	case w.aliasLimit == 0 || len(name) > maxAliasedTopic:
		return 0, false
	case a == nil:
		return 1, false
	}
	if alias, known := a.byTopic.Get(name); known {
		return alias, true
	}
	return a.last%w.aliasLimit + 1, false
}

func (w *Writer) setAlias(alias topicAlias, name string) {
	name = strings.Clone(name) // The original could keep a whole page of messages in memory.
	if w.aliases == nil {
		w.aliases = new(outboundAliases)
	}
	a := w.aliases
	if int(alias) > len(a.topics) {
		a.topics = append(a.topics, name)
	} else {
		a.byTopic.Delete(a.topics[alias-1])
		a.topics[alias-1] = name
	}
	a.byTopic.Set(name, alias)
	a.last = alias
}
