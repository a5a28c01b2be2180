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

	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// Message is an MQTT message. Only Topic is needed.
type Message struct {
	Topic   string
	Payload []byte
	// Retain makes it the topic's retained value or, with no payload, deletes that.
	Retain bool
	// Expiry, if not zero, is how long after its commit it may be delivered. It is rounded up to
	// whole seconds.
	Expiry time.Duration

	ContentType     string
	ResponseTopic   string
	CorrelationData []byte
	// Properties are MQTT's user properties. Keys that start with braid- are the broker's: a
	// Writer refuses them, and a Reader leaves them out.
	Properties []Property
}

// Property is a key and a value. A key may repeat.
type Property struct{ Key, Value string }

// Delivery is a message as a [Reader] hands it out.
type Delivery struct {
	Message
	// Token resumes after this message, as [ReaderConfig.From] or from [ReaderConfig.OnStart].
	Token string
	// Version sorts as text, and Origin names the run of the node that took the message.
	Version, Origin string
	// Seq is the number that its publisher gave it, or zero.
	Seq uint64
	// Lane and GrantNumber are those of the [Grant] under which it was read.
	Lane        int
	GrantNumber uint64
	// Late means that its topic already had a newer message, and Replayed that it is history.
	Late, Replayed bool

	reader *Reader
	item   *reading.Item[*Delivery]
}

// check refuses what a node would end the connection for, and what the codec would cut short.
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

const maxPacket = 1<<28 - 1

// sizeBound is no less than that of m's packet, whatever number it gets.
func (m *Message) sizeBound() int {
	// The headers and the number at their longest, and each property's identifier and lengths.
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

func (m *Message) publishPacket(id ident.PacketID, number ident.Number) *packets.Publish {
	properties := &packets.Properties{ContentType: m.ContentType, ResponseTopic: m.ResponseTopic, CorrelationData: m.CorrelationData}
	if m.Expiry > 0 {
		properties.MessageExpiry = new(ceilSeconds(m.Expiry))
	}
	for _, p := range m.Properties {
		properties.User = append(properties.User, packets.User(p))
	}
	properties.User = append(properties.User, packets.User{Key: extension.Seq, Value: strconv.FormatUint(uint64(number), 10)})
	return &packets.Publish{Topic: m.Topic, Payload: m.Payload, Retain: m.Retain, QoS: 1, PacketID: uint16(id), Properties: properties}
}

// ceilSeconds rounds up, and stops at what MQTT can say.
func ceilSeconds(d time.Duration) uint32 { return uint32(min((d-1)/time.Second+1, math.MaxUint32)) }
