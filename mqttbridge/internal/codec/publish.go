package codec

import (
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/topic"
)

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

	// mochi gets only the part that all versions share. It would allocate for the
	// properties, which are forwarded as bytes.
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
