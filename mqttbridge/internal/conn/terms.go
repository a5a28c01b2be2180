package conn

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

var errNeedsQuorum = Unavailable(errors.New("this node is cut off from its cluster, and numbered producers and commits need a quorum"))

// terms are what a CONNECT asks beyond MQTT.
type terms struct {
	producer, instance string
	// commits is nil unless the client is to commit its deliveries.
	commits *session.Commits
}

// needsQuorum reports whether an island must turn the client away.
func (t terms) needsQuorum() bool { return t.producer != "" || t.commits != nil }

func termsOf(properties []packets.UserProperty, client string) (t terms, err error) {
	given := map[string]string{}
	for _, p := range properties {
		switch _, twice := given[p.Key]; {
		case !strings.HasPrefix(p.Key, extension.Prefix):
		case twice:
			return t, fmt.Errorf("%.40s is given twice", p.Key)
		default:
			given[p.Key] = strings.Clone(p.Val)
		}
	}
	commits := session.Commits{Bytes: limits.UnreadBytes, Timeout: limits.CommitTimeoutSeconds}
	for _, p := range properties {
		switch value := given[p.Key]; p.Key {
		case extension.Producer:
			t.producer, err = value, checkName(p.Key, value)
		case extension.Instance:
			t.instance, err = value, cmp.Or(checkName(p.Key, value), needs(given, p.Key, extension.Producer))
		case extension.Commit:
			if t.commits = &commits; value != "true" {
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
			return t, err
		}
	}
	if t.producer != "" && t.commits != nil {
		return t, errors.New("a connection that commits cannot be a producer too")
	}
	if t.producer != "" && t.instance == "" {
		t.instance = client
		err = checkName("without "+extension.Instance+", the client id", client)
	}
	return t, err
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
