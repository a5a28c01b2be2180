package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// ReaderConfig sets up a [Reader]. Only Cluster and Filters are needed.
type ReaderConfig struct {
	Cluster Cluster
	// Filters are the topic filters to read. A message that matches several comes once.
	Filters []string
	// Session names the place where commits are kept, so that a later Reader goes on from
	// there. It is an MQTT client id, and has one Reader at a time. That Reader must have all
	// of the session's filters, and may add others. It defaults to a random name.
	Session string
	// SessionExpiry is how long the session outlasts its last connection. It defaults to for
	// ever if it is named. An unnamed one lasts an hour, or until Close. In a group, whose backlog
	// lasts as long as any member's session, it lasts seven days, and longer while it is the last.
	SessionExpiry time.Duration

	// From is where a new session starts: at "earliest", at an RFC 3339 time, a duration ago
	// such as "10m", or after a token. With neither it nor Last, that is at the retained values.
	// A session that exists goes on from its commits, and only filters that are new to it start here.
	From string
	// Last, if not zero, starts with only the newest so many messages of each topic. Like From,
	// it applies only to a new session or filter.
	Last int
	// Reset discards the Session, with its filters and all that it is owed, and starts a new one.
	// It does so at every NewReader, so set it only when a user asks for that.
	Reset bool
	// SkipLate leaves out messages that are older than one which their topic already had.
	SkipLate bool

	// Group shares the messages of one filter among all Readers that name it. It cannot have From, Last or Reset.
	Group string
	// Ordered has the group keep each topic on one member at a time, from now on.
	Ordered bool
	// Patience is how long a member may hold messages and neither read nor commit, before its
	// lanes go to the others. It defaults to a minute.
	Patience time.Duration

	// BufferBytes bounds the messages that have come and are not yet read, of which there are at
	// most 1,024. The last may go over. It defaults to 8 MiB.
	BufferBytes int

	// OnStart is called before the first message of each grant. It may return the token of the
	// last message that the program has dealt with in that lane, or "". Outside a group that
	// may be any From, and the Reader starts there as with Reset, since the program keeps its own
	// place. In a group, the lane's messages up to the token are committed unread; those that the
	// group has committed do not come again. An error ends the Reader, and that grant has no OnStop.
	OnStart func(ctx context.Context, grant Grant) (from string, err error)
	// OnStop is called once for each grant that has started, when Read has no more of its
	// messages. It is the last chance to commit them, and ctx has the deadline. Without it, a lane
	// is handed over once the messages that were read are committed, or at that deadline.
	//
	// Hooks run one at a time, beside the calls of Read, and must not call Close.
	OnStop func(ctx context.Context, r *Reader, grant Grant)
}

// Grant is a Reader's hold on some work: one of a group's 256 lanes or, outside a group, all of it.
type Grant struct {
	// Lane is zero outside a group. A message's lane never changes.
	Lane int
	// Number rises with each grant of a lane, to whichever member, so a program's own database can
	// refuse work that was begun under an earlier one. It is zero outside a group.
	Number uint64
	// Lost tells OnStop that the grant has ended already, so what was not committed will be
	// delivered again.
	Lost bool
}

func (c *ReaderConfig) replays() bool { return c.From != "" || c.Last != 0 }

func (c *ReaderConfig) check() error {
	for _, filter := range c.Filters {
		if err := topic.CheckFilter(filter); err != nil {
			return fmt.Errorf("filter %.80q: %w", filter, err)
		}
		if first, _, _ := strings.Cut(filter, "/"); first == "$share" || first == "$replay" {
			return fmt.Errorf("filter %.80q: give a group or a replay apart from the filter", filter)
		}
	}
	switch grouped := c.Group != ""; {
	case len(c.Filters) == 0:
		return errors.New("no filter is given: name at least one, such as sensors/#")
	case len(c.Filters) > limits.Filters:
		return fmt.Errorf("there cannot be more than %d filters", limits.Filters)
	case grouped && len(c.Filters) > 1:
		return errors.New("a group reads one filter")
	case grouped && (strings.Contains(c.Group, "/") || topic.CheckFilter(c.sessionFilters()[0]) != nil):
		return fmt.Errorf("group %.80q: a group's name is UTF-8 without /, + or #", c.Group)
	case grouped && c.replays():
		return errors.New("a group cannot replay: it goes on from its own commits")
	case grouped && c.Reset:
		return errors.New("a group cannot be reset, since its backlog belongs to all its members: use a new group name")
	case !grouped && c.Ordered:
		return errors.New("only a group can be ordered")
	case min(c.Last, c.BufferBytes) < 0 || min(c.SessionExpiry, c.Patience) < 0:
		return errors.New("a count, a size or a duration cannot be negative")
	}
	return cmp.Or(checkText("the session's name", c.Session), checkText("the starting point", c.From))
}

// sessionFilters are the filters as the session has them.
func (c *ReaderConfig) sessionFilters() []string {
	if c.Group != "" {
		return []string{"$share/" + c.Group + "/" + c.Filters[0]}
	}
	return c.Filters
}

// clientID is the session's name, or a new random one.
func (c *ReaderConfig) clientID() string {
	switch {
	case c.Session != "":
		return c.Session
	case c.Group != "" && c.SessionExpiry == 0:
		return extension.MemberPrefix + rand.Text()
	}
	return "braid-reader-" + rand.Text()
}

func (c *ReaderConfig) connectProperties() *packets.Properties {
	expiry := uint32(math.MaxUint32)
	switch {
	case c.SessionExpiry > 0:
		expiry = ceilSeconds(c.SessionExpiry)
	case c.Session != "":
	case c.Group != "":
		expiry = ceilSeconds(7 * 24 * time.Hour)
	default:
		expiry = ceilSeconds(time.Hour)
	}
	user := []packets.User{{Key: extension.Commit, Value: "true"}}
	if c.BufferBytes > 0 {
		user = append(user, packets.User{Key: extension.Window, Value: strconv.Itoa(min(c.BufferBytes, math.MaxInt32))})
	}
	if c.Patience > 0 {
		user = append(user, packets.User{Key: extension.Patience, Value: fmt.Sprint(min(ceilSeconds(c.Patience), math.MaxInt32))})
	}
	return &packets.Properties{SessionExpiryInterval: &expiry, User: user}
}

// subscribePacket asks for retained values or a replay only where a filter is new to the session. The
// cluster makes such a subscription and starts its replay in one step, so the same packet is right
// for a new session, for one that a crash left without filters, and for one in mid-replay.
func (c *ReaderConfig) subscribePacket() *packets.Subscribe {
	s := &packets.Subscribe{Properties: new(packets.Properties)}
	for _, filter := range c.sessionFilters() {
		s.Subscriptions = append(s.Subscriptions, packets.SubOptions{
			Topic: filter, QoS: 1, RetainAsPublished: true, RetainHandling: packets.RetainSendOnSubscribeIfNew,
		})
	}
	ask := func(wanted bool, key, value string) {
		if wanted {
			s.Properties.User = append(s.Properties.User, packets.User{Key: key, Value: value})
		}
	}
	ask(c.From != "", extension.From, c.From)
	ask(c.Last != 0, extension.Last, strconv.Itoa(c.Last))
	ask(c.SkipLate, extension.Late, "skip")
	ask(c.Ordered, extension.Order, "topic")
	return s
}
