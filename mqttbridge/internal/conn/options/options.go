// Package options parses what a client asks for beyond MQTT, in the user properties of a CONNECT or a SUBSCRIBE,
// or in a filter that starts with $replay. docs/extensions.md describes the options.
package options

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// Connect is the options of a CONNECT.
type Connect struct {
	// Producer is "" unless the client is a numbered producer.
	Producer, Instance string
	// Commits is nil unless the client is to commit its deliveries.
	Commits *session.CommitOptions
}

// NeedsQuorum reports whether an island must turn the client away.
func (o Connect) NeedsQuorum() bool { return o.Producer != "" || o.Commits != nil }

// ParseConnect ignores the properties that are not BraidMQ's. client is the default for Instance.
func ParseConnect(properties []packets.UserProperty, client string) (o Connect, err error) {
	given := map[string]string{}
	for _, p := range properties {
		if _, twice := given[p.Key]; twice {
			return o, fmt.Errorf("%.40s is given twice", p.Key)
		} else if strings.HasPrefix(p.Key, extension.Prefix) {
			given[p.Key] = strings.Clone(p.Val)
		}
	}
	commits := session.CommitOptions{Bytes: limits.UnreadBytes, Timeout: limits.CommitTimeoutSeconds}
	for _, p := range properties {
		switch value := given[p.Key]; p.Key {
		case extension.Producer:
			o.Producer, err = value, checkName(p.Key, value)
		case extension.Instance:
			o.Instance, err = value, cmp.Or(checkName(p.Key, value), needs(given, p.Key, extension.Producer))
		case extension.Commit:
			o.Commits = &commits
			if value != "true" {
				err = fmt.Errorf("%s must be true, not %.40q", p.Key, value)
			}
		case extension.Window:
			commits.Bytes, err = commitNumber(given, p.Key)
		case extension.Patience:
			commits.Timeout, err = commitNumber(given, p.Key)
		default:
			if strings.HasPrefix(p.Key, extension.Prefix) {
				err = fmt.Errorf("unknown option %.40q: a CONNECT has braid-producer, braid-instance, braid-commit, braid-window and braid-patience", p.Key)
			}
		}
		if err != nil {
			return o, err
		}
	}
	if o.Producer != "" && o.Commits != nil {
		return o, errors.New("a connection that commits cannot be a producer too")
	}
	if o.Producer != "" && o.Instance == "" {
		o.Instance = client
		err = checkName("without "+extension.Instance+", the client id", client)
	}
	return o, err
}

func checkName(key, value string) error {
	if value == "" || len(value) > limits.ProducerNameBytes {
		return fmt.Errorf("%s must have 1 to %d bytes", key, limits.ProducerNameBytes)
	}
	return nil
}

func needs(given map[string]string, key, other string) error {
	if _, ok := given[other]; !ok {
		return fmt.Errorf("%s needs %s", key, other)
	}
	return nil
}

func commitNumber(given map[string]string, key string) (int, error) {
	n, err := strconv.ParseUint(given[key], 10, 31)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%s must be a number from 1 to 2147483647, not %.40q", key, given[key])
	}
	return int(n), needs(given, key, extension.Commit)
}

// replayLevel starts a filter that spells the options out: $replay/from=10m,last=5/filter.
const replayLevel = "$replay"

// Subscribe is the options of a subscription, as the client wrote them. One that is not given is "".
type Subscribe struct{ From, Last, Meta, Late, Order string }

func (o *Subscribe) set(name, value string) error {
	var field *string
	valid, wanted := value != "", "a value"
	switch name {
	case "from":
		field = &o.From
	case "last":
		field = &o.Last
	case "meta":
		field, valid, wanted = &o.Meta, value == "true" || value == "false", "true or false"
	case "late":
		field, valid, wanted = &o.Late, value == "skip", "skip"
	case "order":
		field, valid, wanted = &o.Order, value == "topic", "topic"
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

// Replay is the options that select a replay.
func (o Subscribe) Replay() replay.Options {
	return replay.Options{From: o.From, Last: o.Last, SkipLate: o.Late != ""}
}

// ParseSubscribe returns the options that apply to all filters of a SUBSCRIBE.
func ParseSubscribe(properties []packets.UserProperty) (o Subscribe, err error) {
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

// SplitReplay returns a filter's options, if it has any, and the pattern that it subscribes to.
func SplitReplay(filter string) (words, pattern string) {
	if !hasReplayLevel(filter) {
		return "", filter
	}
	_, rest, _ := strings.Cut(filter, "/")
	words, pattern, _ = strings.Cut(rest, "/")
	return words, pattern
}

// With adds a filter's own options to o, and returns the pattern that is left.
func (o Subscribe) With(filter string) (_ Subscribe, pattern string, _ error) {
	words, pattern := SplitReplay(filter)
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
	if shared && (pattern != filter || o.From != "" || o.Last != "") {
		return o, "", errors.New("a shared subscription cannot replay: its backlog belongs to the group")
	}
	return o, pattern, nil
}
