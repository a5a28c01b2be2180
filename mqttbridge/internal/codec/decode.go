package codec

import (
	"unsafe"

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

// MaxUserProperties bounds the memory of a will or a packet, as limits.Filters does: mochi decodes each item into a
// struct of over ten times its smallest size on the wire. A PUBLISH has no limit, as it keeps its properties encoded.
const MaxUserProperties = 1024

// Packet is a client's packet that has passed every check.
type Packet struct {
	// Packet has a PUBLISH's topic alias resolved. Its Properties are empty for a PUBLISH and for its acknowledgements.
	packets.Packet
	// Message is the PUBLISH or a CONNECT's will. Its Properties are those to forward, without their length.
	Message entry.Publish
	// Bridge means that a CONNECT set the top bit of its protocol level, as Mosquitto's try_private does.
	Bridge bool
}

// decode checks a body and fills in the packet, whose fixed header is already set. It may overwrite the body.
func (pk *Packet) decode(body []byte, aliases *inboundAliases) (err error) {
	defer func() {
		if recover() != nil { // Input that the parser has missed, and that makes mochi panic, must not end the node.
			err = WithReason(packets.ErrImplementationSpecificError, "the packet could not be decoded")
		}
	}()
	p := parser{rest: body, version: Version(pk.ProtocolVersion)}
	switch pk.FixedHeader.Type {
	case packets.Connect:
		return pk.decodeConnect(&p)
	case packets.Publish:
		return pk.decodePublish(&p, aliases)
	case packets.Puback, packets.Pubrec, packets.Pubrel, packets.Pubcomp:
		// Bytes after the last field are ignored. mochi is left out, because it would allocate for the properties.
		pk.PacketID = p.packetID()
		pk.ReasonCode = p.reasonCode(pk.FixedHeader.Type)
		return p.err
	case packets.Subscribe, packets.Unsubscribe:
		return pk.decodeFilters(&p)
	case packets.Disconnect:
		pk.ReasonCode = p.reasonCode(packets.Disconnect) // mochi skips a code that has no properties after it.
		if err := p.end(); err != nil {
			return err
		}
		return mochiError(pk.DisconnectDecode(body))
	default: // A PINGREQ needs no body. A stray PINGRESP, SUBACK or UNSUBACK asks for nothing.
		return nil
	}
}

// reasonCode reads the reason code and the properties that may end an MQTT 5 packet. It accepts any code, since even an
// unknown one means success below 0x80 and failure from there on (2.4).
func (p *parser) reasonCode(kind byte) (code byte) {
	if p.version != V5 || !p.more() {
		return 0
	}
	code = p.uint8("the reason code")
	if p.more() {
		p.properties(kind)
	}
	return code
}

func (pk *Packet) decodePublish(p *parser, aliases *inboundAliases) error {
	name := p.text("the topic name")
	if pk.FixedHeader.Qos > 0 {
		pk.PacketID = p.packetID()
	}
	props := p.properties(packets.Publish)
	if p.err != nil {
		return p.err
	}

	// mochi is left out. It would check the topic again, and allocate for the properties, which are forwarded as bytes.
	pk.TopicName, pk.Payload = unsafe.String(unsafe.SliceData(name), len(name)), p.rest
	switch {
	case topic.HasWildcard(pk.TopicName):
		return WithReason(packets.ErrTopicNameInvalid, "a topic name cannot hold + or #") // [MQTT-3.3.2-2]
	case props.has(packets.PropTopicAlias):
		var err error
		if pk.TopicName, err = aliases.resolve(props.alias, pk.TopicName); err != nil {
			return err
		}
	case pk.TopicName == "":
		return violation("a PUBLISH needs a topic name") // 3.3.2.1
	}
	pk.Message = props.message(pk.TopicName, pk.FixedHeader.Qos, pk.FixedHeader.Retain, pk.Payload)
	return nil
}

func (props *properties) message(name string, qos byte, retain bool, payload []byte) entry.Publish {
	return entry.Publish{
		Topic:      name,
		QoS:        ident.QoS(qos),
		Retain:     retain,
		Expires:    props.has(packets.PropMessageExpiryInterval),
		Expiry:     props.expiry,
		Properties: props.forwarded,
		Payload:    payload,
	}
}

func (pk *Packet) decodeFilters(p *parser) error {
	body, kind := p.rest, pk.FixedHeader.Type
	p.packetID()
	p.properties(kind)
	if !p.more() && p.version != V31 { // MQTT 3.1 does not forbid an empty list.
		p.fail(violation("%s needs a topic filter", kindName(kind))) // [MQTT-3.8.3-2] [MQTT-3.10.3-2]
	}
	for n := 1; p.more(); n++ {
		p.text("a topic filter")
		if kind == packets.Subscribe {
			p.subscriptionOptions()
		}
		if n > limits.Filters {
			p.fail(overQuota("topic filters", limits.Filters))
		}
	}
	if p.err != nil {
		return p.err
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

const (
	qosBits            = 0x03
	retainHandlingBits = 0x30
	reservedOptionBits = 0xC0
)

func (p *parser) subscriptionOptions() {
	switch options := p.uint8("a subscription's options byte"); {
	case p.version != V5 && options > 2:
		p.fail(malformed("the requested QoS must be 0, 1 or 2")) // [MQTT-3-8.3-4] of 3.1.1
	case options&reservedOptionBits != 0:
		p.fail(malformed("a reserved subscription option is set")) // [MQTT-3.8.3-5]
	case options&qosBits == qosBits:
		p.fail(violation("Maximum QoS must be 0, 1 or 2")) // 3.8.3.1
	case options&retainHandlingBits == retainHandlingBits:
		p.fail(violation("Retain Handling must be 0, 1 or 2")) // 3.8.3.1
	}
}

// mochiError gives a reason code to an error of mochi's about a packet that the parser has accepted.
func mochiError(err error) error {
	if err != nil {
		return WithReason(packets.ErrImplementationSpecificError, "the packet could not be decoded: "+err.Error())
	}
	return nil
}
