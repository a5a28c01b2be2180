package codec

import (
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/topic"
)

// MaxQoS is the highest quality of service that the broker offers.
const MaxQoS = 1

func check(pk *packets.Packet) error {
	switch pk.FixedHeader.Type {
	case packets.Connect:
		return checkConnect(pk)
	case packets.Publish:
		return checkPublish(pk)
	case packets.Subscribe:
		return checkFilters(pk, pk.SubscribeValidate())
	case packets.Unsubscribe:
		return checkFilters(pk, pk.UnsubscribeValidate())
	}
	return nil
}

func checkConnect(pk *packets.Packet) error {
	// mochi refuses an empty password and an empty will payload, which MQTT allows.
	padded := *pk
	if c := &padded.Connect; c.PasswordFlag && len(c.Password) == 0 {
		c.Password = []byte{0}
	}
	padded.Connect.WillPayload = []byte{0}
	switch code := padded.ConnectValidate(); code {
	case packets.CodeSuccess:
	case packets.ErrProtocolViolationProtocolVersion:
		return packets.ErrUnsupportedProtocolVersion
	default:
		return code
	}
	version, c := Version(pk.ProtocolVersion), pk.Connect
	switch {
	case c.ClientIdentifier == "" && (version == V31 || version == V311 && !c.Clean):
		return packets.ErrClientIdentifierNotValid // [MQTT-3.1.3-8]
	case pk.Properties.AuthenticationMethod != "":
		return packets.ErrBadAuthenticationMethod
	}
	return nil
}

func checkPublish(pk *packets.Packet) error {
	const noTopicAliases = 0
	if code := pk.PublishValidate(noTopicAliases); code != packets.CodeSuccess {
		return code
	}
	switch {
	case pk.FixedHeader.Qos > MaxQoS:
		return Because(packets.ErrQosNotSupported, "QoS 2 is not supported")
	case topic.HasWildcard(pk.Properties.ResponseTopic):
		return Because(packets.ErrProtocolViolation, "a response topic cannot hold + or #")
	}
	return nil
}

func checkFilters(pk *packets.Packet, code packets.Code) error {
	if code != packets.CodeSuccess {
		return code
	}
	for _, f := range pk.Filters {
		if err := topic.CheckFilter(f.Filter); err != nil {
			return Because(packets.ErrMalformedPacket, err.Error())
		}
		if entry.RetainHandling(f.RetainHandling) > entry.SendNoRetained {
			return Because(packets.ErrProtocolViolation, "Retain Handling must be 0, 1 or 2")
		}
	}
	return nil
}
