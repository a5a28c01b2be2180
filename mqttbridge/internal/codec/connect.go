package codec

import (
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/topic"
)

const (
	reservedFlag   = 0x01
	willFlag       = 0x04
	willQoSBits    = 0x18
	willRetainFlag = 0x20
	passwordFlag   = 0x40
	userNameFlag   = 0x80
)

const (
	bridgeBit = 0x80
	// protocolHeaderSize covers the longest protocol name and the level after it.
	protocolHeaderSize = 2 + len("MQIsdp") + 1
)

// decodeProtocol reads the protocol name and level from the start of a CONNECT's body.
func (pk *Packet) decodeProtocol(start []byte) error {
	p := parser{rest: start}
	name, level := string(p.binary("the protocol name")), p.uint8("the protocol level")
	if p.err != nil {
		return malformed("the CONNECT does not start with MQTT's protocol name and level")
	}
	pk.ProtocolVersion, pk.Bridge = level&^bridgeBit, level&bridgeBit != 0
	switch version := Version(pk.ProtocolVersion); {
	case name == "MQIsdp" && version == V31, name == "MQTT" && (version == V311 || version == V5):
		return nil
	case name == "MQIsdp", name == "MQTT", version == V5: // [MQTT-3.1.2-1] [MQTT-3.1.2-2]
		return WithReason(packets.ErrUnsupportedProtocolVersion,
			fmt.Sprintf("protocol %q level %d is not supported: use MQTT 3.1, 3.1.1 or 5", name, version))
	}
	return violation("protocol %q is not MQTT", name) // Before MQTT 5 this reason has no CONNACK.
}

func (pk *Packet) decodeConnect(p *parser) error {
	body := p.rest
	p.binary("the protocol name")
	levelAt := len(body) - len(p.rest)
	p.uint8("the protocol level")
	flags := p.uint8("the connect flags byte")
	p.integer(2, "the keep alive")
	props := p.properties(packets.Connect)
	pk.Properties.MaximumPacketSize = props.maxSize // The limit applies to a refusal too.
	flags = p.checkConnectFlags(flags)
	p.text("the client identifier")
	var will properties
	if flags&willFlag != 0 {
		will = p.properties(packets.WillProperties)
		p.text("the will topic")
		p.binary("the will payload")
	}
	if p.hasCredential(&flags, userNameFlag) {
		p.text("the user name")
	}
	if p.hasCredential(&flags, passwordFlag) {
		p.binary("the password")
	}
	if err := p.end(); err != nil {
		return err
	}

	// mochi knows neither the bridge bit nor the flags that MQTT 3.1 ignores, so it gets the corrected bytes.
	body[levelAt], body[levelAt+1] = pk.ProtocolVersion, flags
	if err := mochiError(pk.ConnectDecode(body)); err != nil {
		return err
	}
	params := &pk.Connect
	if params.WillFlag {
		if err := topic.CheckName(params.WillTopic); err != nil {
			return WithReason(packets.ErrTopicNameInvalid, "the will topic is not valid: "+err.Error())
		}
		pk.Message = will.message(params.WillTopic, params.WillQos, params.WillRetain, params.WillPayload)
	}
	switch {
	case props.has(packets.PropAuthenticationMethod):
		return WithReason(packets.ErrBadAuthenticationMethod, "enhanced authentication is not supported") // [MQTT-4.12.0-1]
	case params.ClientIdentifier == "" && p.version == V31:
		return WithReason(packets.ErrClientIdentifierNotValid, "MQTT 3.1 needs a client identifier")
	case params.ClientIdentifier == "" && p.version == V311 && !params.Clean: // [MQTT-3.1.3-8] of 3.1.1
		return WithReason(packets.ErrClientIdentifierNotValid, "a session that is kept needs a client identifier")
	}
	return nil
}

// checkConnectFlags returns the flags without those that MQTT 3.1 ignores.
func (p *parser) checkConnectFlags(flags byte) byte {
	if p.version == V31 { // MQTT 3.1 gives these bits no meaning and no required value.
		flags &^= reservedFlag
		if flags&willFlag == 0 {
			flags &^= willQoSBits | willRetainFlag
		}
	}
	switch {
	case flags&reservedFlag != 0:
		p.fail(malformed("the reserved connect flag is set")) // [MQTT-3.1.2-3]
	case flags&willQoSBits == willQoSBits:
		p.fail(malformed("a will cannot have QoS 3")) // [MQTT-3.1.2-12]
	case flags&willFlag == 0 && flags&(willQoSBits|willRetainFlag) != 0:
		p.fail(violation("Will QoS and Will Retain need a will")) // [MQTT-3.1.2-11] [MQTT-3.1.2-13]
	case p.version != V5 && flags&(userNameFlag|passwordFlag) == passwordFlag:
		p.fail(violation("before MQTT 5 a password needs a user name")) // [MQTT-3.1.2-22] of 3.1.1
	}
	return flags
}

// hasCredential reports whether the user name or password that a flag stands for comes next. In MQTT 3.1 the end of the
// packet overrules the flag, which is then cleared.
func (p *parser) hasCredential(flags *byte, which byte) bool {
	if p.version == V31 && !p.more() {
		*flags &^= which
	}
	return *flags&which != 0
}
