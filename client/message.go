package client

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/client/internal/link"
	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// Message is an MQTT message. Only Topic is required.
type Message struct {
	Topic   string
	Payload []byte
	// Retain makes the message its topic's retained value. With an empty payload it deletes the retained value.
	Retain bool
	// Expiry, if not zero, is how long the message may still be delivered after the cluster has logged it. It is
	// rounded up to whole seconds.
	Expiry time.Duration

	ContentType     string
	ResponseTopic   string
	CorrelationData []byte
	// Properties are MQTT's user properties. Keys that start with braid- are reserved for the broker: a Writer refuses
	// them, and a Reader leaves them out.
	Properties []Property
}

// Property is one user property. A message may have several with the same key.
type Property struct{ Key, Value string }

// Delivery is a message that a [Reader] has received, with the broker's metadata.
type Delivery struct {
	Message
	// Token marks the place after this message. To resume there, pass it as [ReaderConfig.From] or return it from
	// [ReaderConfig.OnStart].
	Token string
	// Version orders the messages of a topic, and can be compared as text. Origin names the node that accepted the
	// message, and which run of that node it was.
	Version, Origin string
	// Seq is the number that the publisher gave the message, or zero.
	Seq uint64
	// Lane and GrantNumber identify the [Grant] under which the message was read.
	Lane        int
	GrantNumber uint64
	// Late means that the topic already had a newer message. Replayed means that the message comes from a replay.
	Late, Replayed bool

	reader *Reader
	item   *reading.Item[*Delivery]
}

// check rejects a message for which a node would close the connection, or which the codec would truncate.
func (m *Message) check() error {
	if err := topic.CheckName(m.Topic); err != nil {
		return fmt.Errorf("topic %.80q: %w", m.Topic, err)
	}
	if m.ResponseTopic != "" {
		if err := topic.CheckName(m.ResponseTopic); err != nil {
			return fmt.Errorf("response topic %.80q: %w", m.ResponseTopic, err)
		}
	}
	for _, p := range m.Properties {
		if strings.HasPrefix(p.Key, extension.Prefix) {
			return fmt.Errorf("property %.80q: keys that start with %s are the broker's", p.Key, extension.Prefix)
		}
		if err := cmp.Or(checkText("a property's key", p.Key), checkText("a property's value", p.Value)); err != nil {
			return err
		}
	}
	switch {
	case len(m.CorrelationData) > math.MaxUint16:
		return errors.New("the correlation data cannot be longer than 65,535 bytes")
	case m.Expiry < 0 || m.Expiry > math.MaxUint32*time.Second:
		return errors.New("the expiry must be from 0 to 136 years")
	case m.sizeBound() > maxPacket:
		return fmt.Errorf("%w: MQTT carries no more than 256 MiB", ErrTooLarge)
	}
	return checkText("the content type", m.ContentType)
}

func checkText(what, text string) error {
	if len(text) > math.MaxUint16 || !utf8.ValidString(text) || strings.IndexByte(text, 0) >= 0 {
		return fmt.Errorf("%s must be UTF-8 without NUL, and at most 65,535 bytes", what)
	}
	return nil
}

// maxPacket is the most that MQTT's Remaining Length can express.
const maxPacket = 1<<28 - 1

// sizeBound returns an upper bound on the size of m's PUBLISH packet, whatever number the message gets.
func (m *Message) sizeBound() int {
	// framing covers the headers and the braid-seq property at their longest. perField and perProperty cover a
	// property's identifier and length prefixes.
	const framing, perField, perProperty = 13 + 33, 3, 5
	size := framing + len(m.Topic) + len(m.Payload)
	for _, field := range [...]int{len(m.ContentType), len(m.ResponseTopic), len(m.CorrelationData), int(min(m.Expiry, 1)) * 2} {
		if field != 0 {
			size += perField + field
		}
	}
	for _, p := range m.Properties {
		size += perProperty + len(p.Key) + len(p.Value)
	}
	return size
}

func (m *Message) clone() *Message {
	c := *m
	c.Payload, c.CorrelationData, c.Properties = bytes.Clone(m.Payload), bytes.Clone(m.CorrelationData), slices.Clone(m.Properties)
	return &c
}

func (m *Message) publish(out *link.Output, id ident.PacketID, number ident.Number) {
	properties := packets.Properties{ContentType: m.ContentType, ResponseTopic: m.ResponseTopic, CorrelationData: m.CorrelationData}
	if m.Expiry > 0 {
		properties.MessageExpiry = new(ceilSeconds(m.Expiry))
	}
	user := make([]packets.User, 0, 4) // A few properties fit on the stack.
	for _, p := range m.Properties {
		user = append(user, packets.User(p))
	}
	user = append(user, packets.User{Key: extension.Seq, Value: strconv.FormatUint(uint64(number), 10)})
	properties.User = user
	out.Publish(&packets.Publish{Topic: m.Topic, Payload: m.Payload, Retain: m.Retain, PacketID: uint16(id), Properties: &properties})
}

func ceilSeconds(d time.Duration) uint32 { return uint32(min((d-1)/time.Second+1, math.MaxUint32)) }
