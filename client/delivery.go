package client

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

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

func (r *Reader) decodeDelivery(p *packets.Publish) (reading.Delivery[*Delivery], error) {
	d := &Delivery{reader: r, Message: Message{
		Topic: p.Topic, Payload: p.Payload, Retain: p.Retain,
		ContentType: p.Properties.ContentType, ResponseTopic: p.Properties.ResponseTopic, CorrelationData: p.Properties.CorrelationData,
	}}
	if left := p.Properties.MessageExpiry; left != nil {
		d.Expiry = time.Duration(max(*left, 1)) * time.Second
	}
	tagged := reading.Delivery[*Delivery]{Message: d, ID: ident.PacketID(p.PacketID), Lane: reading.SessionLane}
	for _, u := range p.Properties.User {
		switch u.Key {
		case extension.Token:
			d.Token = u.Value
		case extension.Version:
			d.Version = u.Value
		case extension.Origin:
			d.Origin = u.Value
		case extension.Late:
			d.Late = true
		case extension.Replay:
			d.Replayed = true
		case extension.Seq:
			d.Seq = parseNumber(u.Value)
		case extension.Delivery:
			tagged.Serial = extension.Serial(parseNumber(u.Value))
		case extension.Position:
			tagged.Position = ident.Position(parseNumber(u.Value))
		case extension.Lane:
			d.Lane = int(ident.Lane(parseNumber(u.Value)))
			tagged.Lane = reading.Lane(d.Lane)
		default:
			if !strings.HasPrefix(u.Key, extension.Prefix) {
				d.Properties = append(d.Properties, Property(u))
			}
		}
	}
	if tagged.Serial == 0 || tagged.Position == 0 {
		return tagged, fmt.Errorf("%w: a delivery has no serial or position", errNotBraid)
	}
	return tagged, nil
}

// parseNumber is zero for text that is none.
func parseNumber(text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0
	}
	return n
}

// userProperty is empty if there is none of that key.
func userProperty(properties *packets.Properties, key string) string {
	for _, u := range properties.User {
		if u.Key == key {
			return u.Value
		}
	}
	return ""
}
