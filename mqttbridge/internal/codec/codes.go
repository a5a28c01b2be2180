package codec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"
)

// WithReason returns code with another reason string.
func WithReason(code packets.Code, reason string) packets.Code {
	return packets.Code{Code: code.Code, Reason: reason}
}

// malformed is the error for a packet that cannot be parsed.
func malformed(format string, args ...any) error {
	return WithReason(packets.ErrMalformedPacket, fmt.Sprintf(format, args...))
}

// violation is the error for a packet that parses, but says what MQTT does not allow.
func violation(format string, args ...any) error {
	return WithReason(packets.ErrProtocolViolation, fmt.Sprintf(format, args...))
}

func overQuota(what string, limit int) error {
	return WithReason(packets.ErrQuotaExceeded, fmt.Sprintf("a packet cannot hold more than %d %s", limit, what))
}

func kindName(kind byte) string {
	if kind == packets.WillProperties {
		return "a will"
	}
	return strings.ToUpper(packets.PacketNames[kind])
}

// The codes with which a CONNACK may refuse (3.2.2.2), and those that a server's DISCONNECT may carry (3.14.2.1).
var (
	connackCodes = []byte{
		0x80, 0x81, 0x82, 0x83, 0x84, 0x85, 0x86, 0x87, 0x88, 0x89, 0x8A, 0x8C,
		0x90, 0x95, 0x97, 0x99, 0x9A, 0x9B, 0x9C, 0x9D, 0x9F,
	}
	disconnectCodes = []byte{
		0x00, 0x80, 0x81, 0x82, 0x83, 0x87, 0x89, 0x8B, 0x8D, 0x8E, 0x8F,
		0x90, 0x93, 0x94, 0x95, 0x96, 0x97, 0x98, 0x99, 0x9A, 0x9B, 0x9C, 0x9D, 0x9E, 0x9F,
		0xA0, 0xA1, 0xA2,
	}
)

// connackCode is the nearest code that a CONNACK can refuse with.
func connackCode(code byte) byte {
	switch {
	case slices.Contains(connackCodes, code):
		return code
	case code == packets.ErrServerShuttingDown.Code:
		return packets.ErrServerUnavailable.Code
	}
	return packets.ErrUnspecifiedError.Code
}

// disconnectCode is the nearest code that a server's DISCONNECT can carry.
func disconnectCode(code byte) byte {
	switch {
	case slices.Contains(disconnectCodes, code):
		return code
	case code == packets.ErrServerUnavailable.Code:
		return packets.ErrServerBusy.Code
	case code == packets.ErrBadUsernameOrPassword.Code, code == packets.ErrBanned.Code:
		return packets.ErrNotAuthorized.Code
	}
	return packets.ErrUnspecifiedError.Code
}

// returnCode converts a CONNACK's reason code to the return code of earlier versions, if they have one.
func returnCode(code byte) (byte, bool) {
	switch code {
	case packets.ErrUnsupportedProtocolVersion.Code:
		return packets.Err3UnsupportedProtocolVersion.Code, true
	case packets.ErrClientIdentifierNotValid.Code:
		return packets.Err3ClientIdentifierNotValid.Code, true
	case packets.ErrServerUnavailable.Code, packets.ErrServerBusy.Code, packets.ErrQuotaExceeded.Code,
		packets.ErrUseAnotherServer.Code, packets.ErrServerMoved.Code, packets.ErrConnectionRateExceeded.Code:
		return packets.Err3ServerUnavailable.Code, true
	case packets.ErrBadUsernameOrPassword.Code:
		return packets.ErrMalformedUsernameOrPassword.Code, true
	case packets.ErrNotAuthorized.Code, packets.ErrBanned.Code:
		return packets.Err3NotAuthorized.Code, true
	}
	return 0, false
}
