package codec

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// Writer encodes packets for one client. Each method appends to a buffer, and appends nothing if the packet is too large
// for the client. A Writer keeps the connection's topic aliases, so it must not be copied after its first Publish.
type Writer struct {
	Version Version
	// noProblemInfo means that the client wants reason strings only in a CONNACK or a DISCONNECT.
	noProblemInfo bool
	aliasLimit    topicAlias
	// maxSize is the client's Maximum Packet Size, or zero.
	maxSize uint32
	count   int32
	// aliases is nil until the first is set.
	aliases *outboundAliases
}

// NewWriter returns a Writer for the client that sent connect.
func NewWriter(connect *Packet) Writer {
	props := &connect.Properties
	return Writer{
		Version:       Version(connect.ProtocolVersion),
		maxSize:       props.MaximumPacketSize,
		noProblemInfo: props.RequestProblemInfoFlag && props.RequestProblemInfo == 0,
		aliasLimit:    topicAlias(min(props.TopicAliasMaximum, limits.TopicAliases)),
	}
}

// TakeCount is the number of packets that were encoded since it was last called.
func (w *Writer) TakeCount() (n int) {
	n, w.count = int(w.count), 0
	return n
}

func (w *Writer) fits(size int) bool { return w.maxSize == 0 || int64(size) <= int64(w.maxSize) }

// Ack appends an acknowledgement. It always fits, because no CONNACK is smaller. It does not use mochi, which allocates
// and drops the code 0x10.
func (w *Writer) Ack(b []byte, a session.Ack) []byte {
	w.count++
	first := byte(a.Kind)<<4 | fixedFlags(byte(a.Kind))
	if w.Version != V5 || a.Code == packets.CodeSuccess.Code {
		return binary.BigEndian.AppendUint16(append(b, first, 2), uint16(a.ID))
	}
	return append(binary.BigEndian.AppendUint16(append(b, first, 3), uint16(a.ID)), a.Code)
}

// Pingresp answers a PINGREQ.
func (w *Writer) Pingresp(b []byte) []byte {
	w.count++
	return append(b, packets.Pingresp<<4, 0)
}

// Connack is what a successful CONNACK tells the client.
type Connack struct {
	SessionPresent bool
	AssignedID     string
	MaxPacketSize  int
	// Keepalive replaces the client's own, unless it is zero.
	Keepalive uint16
	// Lost counts the messages that the session was owed and retention dropped.
	Lost uint64
	// Written is nil unless the client is a producer.
	Written *state.LastWrite
	// Generation and the session's Filters are for a client that commits.
	Generation ident.Generation
	Filters    []string
}

// ConnackFits reports whether the CONNACK is within the client's Maximum Packet Size.
func (w *Writer) ConnackFits(ack Connack) bool {
	trial := Writer{Version: w.Version, maxSize: w.maxSize}
	return w.maxSize == 0 || len(trial.Connack(nil, ack)) > 0
}

// Connack accepts a connection.
func (w *Writer) Connack(b []byte, ack Connack) []byte {
	var user []packets.UserProperty
	addUser := func(key, value string) { user = append(user, packets.UserProperty{Key: key, Val: value}) }
	if ack.Lost > 0 {
		addUser(extension.Lost, decimal(ack.Lost))
	}
	if last := ack.Written; last != nil {
		addUser(extension.LastSeq, decimal(last.Number))
		if last.Number != 0 {
			addUser(extension.LastInstance, last.Instance)
		}
	}
	if ack.Generation != 0 {
		addUser(extension.Generation, ack.Generation.String())
	}
	for _, filter := range ack.Filters {
		addUser(extension.Filter, filter)
	}
	b, _ = w.encode(b, packets.Connack, packets.Packet{
		SessionPresent: ack.SessionPresent && w.Version != V31, // 3.1 has no such flag
		Properties: packets.Properties{
			User:                user,
			AssignedClientID:    ack.AssignedID,
			ServerKeepAlive:     ack.Keepalive,
			ServerKeepAliveFlag: ack.Keepalive != 0,
			ReceiveMaximum:      limits.Unanswered,
			TopicAliasMaximum:   limits.TopicAliases,
			MaximumPacketSize:   uint32(min(ack.MaxPacketSize, 1+maxVarintSize+maxVarint)),
		},
	})
	return b
}

// Refuse refuses a connection, and needs only the Version to be set. It appends nothing if that version has no code for
// the reason, as is true of most reasons before MQTT 5.
func (w *Writer) Refuse(b []byte, code packets.Code) []byte {
	pk := reasonPacket(connackCode(code.Code), code.Reason)
	if w.Version != V5 {
		var ok bool
		if pk.ReasonCode, ok = returnCode(pk.ReasonCode); !ok {
			return b
		}
	}
	b, _ = w.encode(b, packets.Connack, pk)
	return b
}

// Disconnect tells an MQTT 5 client why its connection ends. Earlier versions have no such packet.
func (w *Writer) Disconnect(b []byte, code packets.Code) []byte {
	if w.Version != V5 {
		return b
	}
	b, _ = w.encode(b, packets.Disconnect, reasonPacket(disconnectCode(code.Code), code.Reason))
	return b
}

// Suback answers a SUBSCRIBE, converts the codes for earlier versions, and reports whether the packet fits. reason, and
// from for the braid-from property, may be empty.
func (w *Writer) Suback(b []byte, id ident.PacketID, codes []byte, reason, from string) ([]byte, bool) {
	pk := packets.Packet{PacketID: uint16(id), ReasonCodes: codes}
	if !w.noProblemInfo { // [MQTT-3.1.2-29]
		pk.Properties.ReasonString = printable(reason)
		if from != "" {
			pk.Properties.User = []packets.UserProperty{{Key: extension.From, Val: from}}
		}
	}
	b, fits := w.encode(b, packets.Suback, pk)
	if w.Version != V5 {
		for i := len(b) - len(codes); i < len(b); i++ {
			b[i] = min(b[i], packets.ErrUnspecifiedError.Code)
		}
	}
	return b, fits
}

// Unsuback answers an UNSUBSCRIBE, and reports whether the packet fits.
func (w *Writer) Unsuback(b []byte, id ident.PacketID, codes []byte) ([]byte, bool) {
	return w.encode(b, packets.Unsuback, packets.Packet{PacketID: uint16(id), ReasonCodes: codes})
}

func reasonPacket(code byte, reason string) packets.Packet {
	return packets.Packet{ReasonCode: code, Properties: packets.Properties{ReasonString: printable(reason)}}
}

// printable turns any error's text into a string that no client may refuse (1.5.4).
func printable(reason string) string {
	const maxReason = 1 * limits.KiB
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "?"))
}

// encode leaves optional properties out until the packet fits, and appends nothing if it never does [MQTT-3.1.2-24].
func (w *Writer) encode(b []byte, kind byte, pk packets.Packet) ([]byte, bool) {
	pk.FixedHeader.Type, pk.ProtocolVersion = kind, byte(w.Version)
	for {
		buf := bytes.NewBuffer(b)
		_ = encodeByType(&pk, buf) // These encoders cannot fail.
		if w.fits(buf.Len() - len(b)) {
			w.count++
			return buf.Bytes(), true
		}
		if !dropOptionalProperty(&pk) {
			return b, false
		}
	}
}

// encodeByType calls each encoder directly, which keeps the large packet on the caller's stack.
func encodeByType(pk *packets.Packet, buf *bytes.Buffer) error {
	switch pk.FixedHeader.Type {
	case packets.Connack:
		return pk.ConnackEncode(buf)
	case packets.Suback:
		return pk.SubackEncode(buf)
	case packets.Unsuback:
		return pk.UnsubackEncode(buf)
	default:
		return pk.DisconnectEncode(buf)
	}
}

// dropOptionalProperty removes the property that a client can best do without, and reports whether there was one.
func dropOptionalProperty(pk *packets.Packet) bool {
	switch props := &pk.Properties; {
	case props.ReasonString != "":
		props.ReasonString = ""
	case props.User != nil && pk.FixedHeader.Type == packets.Suback: // [MQTT-3.9.2-2]
		props.User = nil
	case props.TopicAliasMaximum != 0:
		props.TopicAliasMaximum = 0
	case props.ReceiveMaximum != 0:
		props.ReceiveMaximum = 0
	case props.MaximumPacketSize != 0:
		props.MaximumPacketSize = 0
	default:
		return false
	}
	return true
}
