package codec

import (
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/topic"
)

// The subscription options that have values to refuse.
const (
	qosBits            = 0x03
	retainHandlingBits = 0x30
	reservedOptionBits = 0xC0
)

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
