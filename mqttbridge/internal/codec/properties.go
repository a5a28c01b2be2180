package codec

import (
	"bytes"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
)

type valueType byte

const (
	flag valueType = iota // one byte, 0 or 1
	twoBytes
	fourBytes
	varint
	blob
	text
	topicName
	textPair
)

// packetSet has a bit for each packet type. A will has the bit of the unused type 0.
type packetSet uint16

const (
	inWill       packetSet = 1
	inConnect    packetSet = 1 << packets.Connect
	inPublish    packetSet = 1 << packets.Publish
	inSubscribe  packetSet = 1 << packets.Subscribe
	inDisconnect packetSet = 1 << packets.Disconnect
	inAcks       packetSet = 1<<packets.Puback | 1<<packets.Pubrec | 1<<packets.Pubrel | 1<<packets.Pubcomp
	inMessage              = inPublish | inWill
	anywhere               = ^packetSet(0)
)

type propertyRule struct {
	name      string
	valueType valueType
	allowedIn packetSet
	nonZero   bool
	// forwarded properties reach subscribers as they were sent.
	forwarded bool
}

// propertyRules has the properties of section 2.2.2.2 that a client's packets can hold.
var propertyRules = [...]propertyRule{
	packets.PropPayloadFormat:          {name: "Payload Format Indicator", valueType: flag, allowedIn: inMessage, forwarded: true},
	packets.PropMessageExpiryInterval:  {name: "Message Expiry Interval", valueType: fourBytes, allowedIn: inMessage},
	packets.PropContentType:            {name: "Content Type", valueType: text, allowedIn: inMessage, forwarded: true},
	packets.PropResponseTopic:          {name: "Response Topic", valueType: topicName, allowedIn: inMessage, forwarded: true},
	packets.PropCorrelationData:        {name: "Correlation Data", valueType: blob, allowedIn: inMessage, forwarded: true},
	packets.PropSubscriptionIdentifier: {name: "Subscription Identifier", valueType: varint, allowedIn: inPublish | inSubscribe, nonZero: true},
	packets.PropSessionExpiryInterval:  {name: "Session Expiry Interval", valueType: fourBytes, allowedIn: inConnect | inDisconnect},
	packets.PropAuthenticationMethod:   {name: "Authentication Method", valueType: text, allowedIn: inConnect},
	packets.PropAuthenticationData:     {name: "Authentication Data", valueType: blob, allowedIn: inConnect},
	packets.PropRequestProblemInfo:     {name: "Request Problem Information", valueType: flag, allowedIn: inConnect},
	packets.PropWillDelayInterval:      {name: "Will Delay Interval", valueType: fourBytes, allowedIn: inWill},
	packets.PropRequestResponseInfo:    {name: "Request Response Information", valueType: flag, allowedIn: inConnect},
	packets.PropServerReference:        {name: "Server Reference", valueType: text, allowedIn: inDisconnect},
	packets.PropReasonString:           {name: "Reason String", valueType: text, allowedIn: inAcks | inDisconnect},
	packets.PropReceiveMaximum:         {name: "Receive Maximum", valueType: twoBytes, allowedIn: inConnect, nonZero: true},
	packets.PropTopicAliasMaximum:      {name: "Topic Alias Maximum", valueType: twoBytes, allowedIn: inConnect},
	packets.PropTopicAlias:             {name: "Topic Alias", valueType: twoBytes, allowedIn: inPublish},
	packets.PropUser:                   {name: "User Property", valueType: textPair, allowedIn: anywhere, forwarded: true},
	packets.PropMaximumPacketSize:      {name: "Maximum Packet Size", valueType: fourBytes, allowedIn: inConnect, nonZero: true},
}

type properties struct {
	seen      uint64 // a bit for each identifier
	forwarded []byte
	expiry    entry.Expiry
	alias     topicAlias
	maxSize   uint32
}

func (props *properties) has(id byte) bool { return props.seen&(1<<id) != 0 }

func (p *parser) properties(kind byte) (props properties) {
	if p.version != V5 {
		return props
	}
	length := p.varint("the property length")
	list := parser{rest: p.take(int(length), "the list of properties")}
	place := inWill
	if kind != packets.WillProperties {
		place = 1 << kind
	}
	if place == inPublish {
		// The forwarded properties are compacted in place. A will's are copied, since mochi has yet to read them.
		props.forwarded = list.rest[:0]
	}
	for users := 0; list.more(); {
		start := list.rest
		id := list.uint8("a property")
		if int(id) >= len(propertyRules) || propertyRules[id].allowedIn&place == 0 {
			list.fail(malformed("%s has no property 0x%02X", kindName(kind), id)) // 2.2.2.2
			break
		}
		rule := &propertyRules[id]
		value := list.value(rule)
		// A client that publishes a delivery again may leave its Subscription Identifiers in it.
		republished := id == packets.PropSubscriptionIdentifier && place == inPublish
		if id != packets.PropUser && !republished && props.has(id) {
			list.fail(violation("%s is given twice", rule.name))
		}
		if list.err != nil {
			break
		}
		props.seen |= 1 << id
		// An empty Response Topic stands for none, and a subscriber could refuse it [MQTT-4.7.3-1].
		if empty := rule.valueType == topicName && value == 0; rule.forwarded && place&inMessage != 0 && !empty {
			props.forwarded = append(props.forwarded, start[:len(start)-len(list.rest)]...)
		}
		switch id {
		case packets.PropMessageExpiryInterval:
			props.expiry = entry.Expiry(value)
		case packets.PropTopicAlias:
			props.alias = topicAlias(value)
		case packets.PropMaximumPacketSize:
			props.maxSize = value
		case packets.PropUser:
			if users++; users > MaxUserProperties && place != inPublish {
				list.fail(overQuota("user properties", MaxUserProperties))
			}
		}
	}
	if list.err != nil {
		p.fail(list.err)
	}
	if len(props.forwarded) == 0 {
		props.forwarded = nil
	}
	return props
}

// value checks a property's value, and returns it if it is a number. For a topic name it returns the length.
func (p *parser) value(rule *propertyRule) (n uint32) {
	switch rule.valueType {
	case flag:
		if n = p.integer(1, rule.name); n > 1 {
			p.fail(violation("%s must be 0 or 1", rule.name))
		}
	case twoBytes:
		n = p.integer(2, rule.name)
	case fourBytes:
		n = p.integer(4, rule.name)
	case varint:
		n = p.varint(rule.name)
	case blob:
		p.binary(rule.name)
	case text:
		p.text(rule.name)
	case topicName:
		name := p.text(rule.name)
		if bytes.ContainsAny(name, "+#") {
			p.fail(violation("%s cannot hold + or #", rule.name)) // [MQTT-3.3.2-14]
		}
		n = uint32(len(name))
	case textPair:
		p.text(rule.name)
		p.text(rule.name)
	}
	if rule.nonZero && n == 0 {
		p.fail(violation("%s cannot be 0", rule.name))
	}
	return n
}
