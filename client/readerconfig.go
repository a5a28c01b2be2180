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

// ReaderConfig configures a [Reader]. Only Cluster and Filters are required.
type ReaderConfig struct {
	Cluster Cluster
	// Filters are the topic filters to read. A message that matches several is delivered once.
	Filters []string
	// Session names the MQTT session that keeps the commits, so that a later Reader continues from there. It is an MQTT
	// client id, and only one Reader at a time can use it. That Reader must list all of the session's filters, and may
	// add others. It defaults to a random name.
	Session string
	// SessionExpiry is how long the session is kept after its last connection. By default a named session is kept for
	// ever, and an unnamed one for an hour or until Close. An unnamed member of a group is kept for seven days, and
	// longer while it is the last member, because a group's backlog lasts only as long as some member's session.
	SessionExpiry time.Duration

	// From is where a new session starts: "earliest", an RFC 3339 time, a duration ago such as "10m", or a token.
	// Without From and Last, it starts with the retained values. An existing session continues from its commits, and
	// From applies only to filters that are new to it.
	From string
	// Last, if not zero, starts with only the newest Last messages of each topic. Like From, it applies only to a new
	// session or filter.
	Last int
	// Reset deletes the Session, with its filters and its unread messages, and starts a new one. That happens at every
	// NewReader, so set it only when a user asks for it.
	Reset bool
	// SkipLate leaves out late messages: those that are older than a message which their topic already had.
	SkipLate bool

	// Group shares the messages of one filter among all Readers with the same Group. It cannot be combined with From,
	// Last or Reset.
	Group string
	// Ordered makes the group deliver each topic to one member at a time. The group stays ordered from then on.
	Ordered bool
	// Patience is how long a member may hold messages without reading or committing, before the group gives its lanes
	// to other members. It defaults to a minute.
	Patience time.Duration

	// BufferBytes limits the total size of the messages that have arrived but are not yet read. The last message may
	// exceed the limit, and at most 1,024 messages are buffered. It defaults to 8 MiB.
	BufferBytes int

	// OnStart is called before the first message of each grant. It is for a program that stores its own position, and
	// returns the token of the last message that the program has processed in that lane, or "". In a group, the lane's
	// messages up to the token are committed without being read, and messages that the group has committed do not come
	// again. Outside a group it may return any value of From, and the Reader starts there as with Reset.
	//
	// An error ends the Reader, and OnStop is not called for that grant.
	OnStart func(ctx context.Context, grant Grant) (from string, err error)
	// OnStop is called once for each grant that has started, after Read has returned the grant's last message. It is
	// the last chance to commit those messages, and ctx carries the deadline. Without OnStop, the Reader hands a lane
	// over once the messages that were read are committed, or at that deadline.
	//
	// Hooks run one at a time, concurrently with Read, and must not call Close.
	OnStop func(ctx context.Context, r *Reader, grant Grant)
}

// Grant is a Reader's right to receive one of a group's 256 lanes or, outside a group, all messages.
type Grant struct {
	// Lane is zero outside a group. A message's lane never changes.
	Lane int
	// Number rises each time the lane is granted to any member, so a program's own database can refuse work that was
	// begun under an earlier grant. It is zero outside a group.
	Number uint64
	// Lost tells OnStop that the grant has already ended, so its uncommitted messages will be delivered again.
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

// sessionFilters returns the filters as they are subscribed to, with a group's $share prefix.
func (c *ReaderConfig) sessionFilters() []string {
	if c.Group != "" {
		return []string{"$share/" + c.Group + "/" + c.Filters[0]}
	}
	return c.Filters
}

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

// subscribePacket asks for retained values or a replay only for filters that are new to the session. The cluster
// creates a subscription and starts its replay in one step. The same packet is therefore right for a new session, for
// one that a crash left without filters, and for one in the middle of a replay.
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
