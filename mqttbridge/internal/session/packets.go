package session

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// Delivery is a message as one client is to get it.
type Delivery struct {
	Message *state.Message
	// ID is zero at QoS 0.
	ID            ident.PacketID
	QoS           ident.QoS
	Retain, Dup   bool
	Subscriptions []entry.SubscriptionID
	// Expiry is the time that the message has left. It is written if the message expires.
	Expiry entry.Expiry
	// Meta, if not nil, asks for a Message that is Labelled. Publish does not look at it.
	Meta *entry.Meta
	// Serial, and Lane in a shared group, are for a client that commits. They too ask for labels.
	Serial extension.Serial
	Lane   *ident.Lane
	// OmitsPayload leaves the payload, which ends the packet, for the caller to send. It must be set if that is omitted.
	OmitsPayload bool
}

// Ack is one step in the exchange that follows a PUBLISH.
type Ack struct {
	Kind AckKind
	ID   ident.PacketID
	// Code is the reason code, which is left out before MQTT 5.
	Code byte
}

// AckKind is the MQTT packet type of an Ack.
type AckKind byte

// The values are MQTT's.
const (
	Puback  AckKind = 4
	Pubrec  AckKind = 5
	Pubrel  AckKind = 6
	Pubcomp AckKind = 7
)
