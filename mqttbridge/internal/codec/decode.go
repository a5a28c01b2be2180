package codec

import (
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Version is an MQTT protocol level.
type Version byte

// The protocol levels.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

// mochi decodes each filter and user property into a struct, which is over ten times the size of the smallest on the
// wire. These limits bound the memory that one packet can cost.
const (
	// MaxFilters bounds the filters of one SUBSCRIBE or UNSUBSCRIBE.
	MaxFilters = limits.Filters
	// MaxUserProperties bounds the user properties of a will, and of any packet but
	// a PUBLISH, whose properties stay bytes.
	MaxUserProperties = 1024
)

// Packet is a client's packet that has passed every check.
type Packet struct {
	// Packet has the topic alias of a PUBLISH resolved. Its Properties are empty for a PUBLISH, which has them in
	// Message, and for the four acknowledgements.
	packets.Packet
	// Message is the PUBLISH, or the will of a CONNECT. Its Properties are those to
	// forward, in the order sent and without their length.
	Message entry.Publish
	// Bridge says that a CONNECT set the top bit of its protocol level, as
	// Mosquitto's try_private does. ProtocolVersion has the bit cleared.
	Bridge bool
}

// decode checks a body and fills in the packet, whose fixed header is already set. It may overwrite the body.
func (pk *Packet) decode(body []byte, aliases *inboundAliases) (err error) {
	defer func() {
		if recover() != nil { // Input that the parser has missed, and that makes mochi panic, must not end the node.
			err = WithReason(packets.ErrImplementationSpecificError, "the packet could not be decoded")
		}
	}()
	c := parser{rest: body, version: Version(pk.ProtocolVersion)}
	switch pk.FixedHeader.Type {
	case packets.Connect:
		return pk.decodeConnect(&c)
	case packets.Publish:
		return pk.decodePublish(&c, aliases)
	case packets.Puback, packets.Pubrec, packets.Pubrel, packets.Pubcomp:
		// Bytes after the last field are ignored. mochi is left out, because it would allocate for the properties.
		pk.PacketID = c.packetID()
		pk.ReasonCode = c.reasonCode(pk.FixedHeader.Type)
		return c.err
	case packets.Subscribe, packets.Unsubscribe:
		return pk.decodeFilters(&c)
	case packets.Disconnect:
		pk.ReasonCode = c.reasonCode(packets.Disconnect) // mochi skips a code that has no properties after it.
		if err := c.end(); err != nil {
			return err
		}
		return mochiError(pk.DisconnectDecode(body))
	default: // A PINGREQ needs no body. A stray PINGRESP, SUBACK or UNSUBACK asks for nothing.
		return nil
	}
}

// reasonCode reads the reason code and the properties that may end an MQTT 5 packet. It accepts any code, since even an
// unknown one means success below 0x80 and failure from there on (2.4).
func (c *parser) reasonCode(kind byte) (code byte) {
	if c.version != V5 || !c.more() {
		return 0
	}
	code = c.uint8("the reason code")
	if c.more() {
		c.properties(kind)
	}
	return code
}

func (pk *Packet) decodePublish(c *parser, aliases *inboundAliases) error {
	body := c.rest
	c.text("the topic name")
	if pk.FixedHeader.Qos > 0 {
		c.packetID()
	}
	head := body[:len(body)-len(c.rest)]
	p := c.properties(packets.Publish)
	if c.err != nil {
		return c.err
	}

	// mochi gets only the topic and the id. It would allocate for the properties, which are forwarded as bytes.
	pk.ProtocolVersion = byte(V311)
	err := pk.PublishDecode(head)
	pk.ProtocolVersion, pk.Payload = byte(c.version), c.rest
	switch {
	case err != nil:
		return mochiError(err)
	case topic.HasWildcard(pk.TopicName):
		return WithReason(packets.ErrTopicNameInvalid, "a topic name cannot hold + or #") // [MQTT-3.3.2-2]
	case p.has(packets.PropTopicAlias):
		if pk.TopicName, err = aliases.resolve(p.alias, pk.TopicName); err != nil {
			return err
		}
	case pk.TopicName == "":
		return violation("a PUBLISH needs a topic name") // 3.3.2.1
	}
	pk.Message = p.message(pk.TopicName, pk.FixedHeader.Qos, pk.FixedHeader.Retain, pk.Payload)
	return nil
}

func (p *properties) message(name string, qos byte, retain bool, payload []byte) entry.Publish {
	return entry.Publish{
		Topic:      name,
		QoS:        ident.QoS(qos),
		Retain:     retain,
		Expires:    p.has(packets.PropMessageExpiryInterval),
		Expiry:     p.expiry,
		Properties: p.forwarded,
		Payload:    payload,
	}
}

// decodeFilters decodes a SUBSCRIBE or an UNSUBSCRIBE.
func (pk *Packet) decodeFilters(c *parser) error {
	body, kind := c.rest, pk.FixedHeader.Type
	c.packetID()
	c.properties(kind)
	if !c.more() && c.version != V31 { // MQTT 3.1 does not forbid an empty list.
		c.fail(violation("%s needs a topic filter", kindName(kind))) // [MQTT-3.8.3-2] [MQTT-3.10.3-2]
	}
	for n := 1; c.more(); n++ {
		c.text("a topic filter")
		if kind == packets.Subscribe {
			c.subscriptionOptions()
		}
		if n > MaxFilters {
			c.fail(overQuota("topic filters", MaxFilters))
		}
	}
	if c.err != nil {
		return c.err
	}

	decode := pk.UnsubscribeDecode
	if kind == packets.Subscribe {
		decode = pk.SubscribeDecode
	}
	if err := mochiError(decode(body)); err != nil {
		return err
	}
	for i, f := range pk.Filters {
		if err := topic.CheckFilter(f.Filter); err != nil {
			return malformed("topic filter %d is not valid: %v", i+1, err)
		}
		if _, shared := topic.Shared(f.Filter); shared && f.NoLocal {
			return violation("a shared subscription cannot have No Local") // [MQTT-3.8.3-4]
		}
	}
	return nil
}

// The subscription options that have values to refuse.
const (
	qosBits            = 0x03
	retainHandlingBits = 0x30
	reservedOptionBits = 0xC0
)

func (c *parser) subscriptionOptions() {
	switch options := c.uint8("a subscription's options byte"); {
	case c.version != V5 && options > 2:
		c.fail(malformed("the requested QoS must be 0, 1 or 2")) // [MQTT-3-8.3-4] of 3.1.1
	case options&reservedOptionBits != 0:
		c.fail(malformed("a reserved subscription option is set")) // [MQTT-3.8.3-5]
	case options&qosBits == qosBits:
		c.fail(violation("Maximum QoS must be 0, 1 or 2")) // 3.8.3.1
	case options&retainHandlingBits == retainHandlingBits:
		c.fail(violation("Retain Handling must be 0, 1 or 2")) // 3.8.3.1
	}
}

// mochiError gives a reason code to an error of mochi's about a packet that the parser has accepted.
func mochiError(err error) error {
	if err != nil {
		return WithReason(packets.ErrImplementationSpecificError, "the packet could not be decoded: "+err.Error())
	}
	return nil
}
