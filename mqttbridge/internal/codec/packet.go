package codec

import (
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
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

// mochi makes a struct of each filter and user property, over ten times the size
// of the smallest on the wire. These limits bound what one packet can cost.
const (
	// MaxFilters bounds the filters of one SUBSCRIBE or UNSUBSCRIBE.
	MaxFilters = limits.Filters
	// MaxUserProperties bounds the user properties of a will, and of any packet but
	// a PUBLISH, whose properties stay bytes.
	MaxUserProperties = 1024
)

// Packet is a client's packet that has passed every check.
type Packet struct {
	// Packet has the topic alias of a PUBLISH resolved. Its Properties are empty for
	// a PUBLISH, which has them in Message, and for the four acknowledgements.
	packets.Packet
	// Message is the PUBLISH, or the will of a CONNECT. Its Properties are those to
	// forward, in the order sent and without their length.
	Message entry.Publish
	// Bridge says that a CONNECT set the top bit of its protocol level, as
	// Mosquitto's try_private does. ProtocolVersion has the bit cleared.
	Bridge bool
}

// decode checks a body and fills the packet, whose fixed header is known. It may
// rewrite the body.
func (pk *Packet) decode(body []byte, aliases *inboundAliases) (err error) {
	defer func() {
		if recover() != nil { // a gap in the walk must not take the node down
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

// reasonCode reads the reason code and the properties that may end an MQTT 5 packet. It takes
// any code, since even an unknown one means success below 0x80 and failure from there on (2.4).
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

// mochiError reports a refusal by mochi of what the walk let through.
func mochiError(err error) error {
	if err != nil {
		return WithReason(packets.ErrImplementationSpecificError, "the packet could not be decoded: "+err.Error())
	}
	return nil
}
