package conn

import (
	"errors"
	"fmt"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// replayLevel starts a filter that spells the options out: $replay/from=10m,last=5/filter.
const replayLevel = "$replay"

// options are what a SUBSCRIBE asks beyond MQTT, in the client's words.
type options struct{ from, last, meta, late, order string }

func (o *options) set(name, value string) error {
	var field *string
	valid, wanted := value != "", "a value"
	switch name {
	case "from":
		field = &o.from
	case "last":
		field = &o.last
	case "meta":
		field, valid, wanted = &o.meta, value == "true" || value == "false", "true or false"
	case "late":
		field, valid, wanted = &o.late, value == "skip", "skip"
	case "order":
		field, valid, wanted = &o.order, value == "topic", "topic"
	default:
		return fmt.Errorf("unknown option %.40q: there are braid-from, braid-last, braid-meta, braid-late and braid-order", name)
	}
	switch {
	case !valid:
		return fmt.Errorf("%s%s must be %s, not %.40q", extension.Prefix, name, wanted, value)
	case *field != "" && *field != value:
		return fmt.Errorf("%s%s is given twice", extension.Prefix, name)
	}
	*field = value
	return nil
}

func (o options) replay() replay.Options {
	return replay.Options{From: o.from, Last: o.last, SkipLate: o.late != ""}
}

func optionsOf(properties []packets.UserProperty) (o options, err error) {
	for _, p := range properties {
		if name, ours := strings.CutPrefix(p.Key, extension.Prefix); ours && err == nil {
			err = o.set(name, p.Val)
		}
	}
	return o, err
}

func hasReplayLevel(filter string) bool {
	first, _, _ := strings.Cut(filter, "/")
	return first == replayLevel
}

// splitReplay returns a filter's options, if it has any, and the pattern that it subscribes to.
func splitReplay(filter string) (words, pattern string) {
	if !hasReplayLevel(filter) {
		return "", filter
	}
	_, rest, _ := strings.Cut(filter, "/")
	words, pattern, _ = strings.Cut(rest, "/")
	return words, pattern
}

// with adds a filter's own options to o, and returns the pattern that is left.
func (o options) with(filter string) (_ options, pattern string, _ error) {
	words, pattern := splitReplay(filter)
	inner, shared := topic.Shared(pattern)
	if pattern == "" || hasReplayLevel(pattern) || hasReplayLevel(inner) {
		return o, "", errors.New("a replay is $replay/options/filter, such as $replay/from=10m/sensors/#")
	}
	if pattern != filter {
		for word := range strings.SplitSeq(words, ",") {
			name, value, _ := strings.Cut(word, "=")
			if err := o.set(name, value); err != nil {
				return o, "", err
			}
		}
	}
	if shared && (pattern != filter || o.from != "" || o.last != "") {
		return o, "", errors.New("a shared subscription cannot replay: its backlog belongs to the group")
	}
	return o, pattern, nil
}
