package link

import (
	"errors"
	"fmt"

	"github.com/eclipse/paho.golang/packets"
)

// Refusal is a node's reason code, and its words.
type Refusal struct {
	Code   byte
	Reason string
}

func (r *Refusal) Error() string { return fmt.Sprintf("the node said 0x%02X: %q", r.Code, r.Reason) }

// IsTakenOver reports whether another connection has taken the client id or the producer.
func IsTakenOver(err error) bool { return hasCode(err, packets.DisconnectSessionTakenOver) }

func hasCode(err error, code byte) bool {
	r, ok := errors.AsType[*Refusal](err)
	return ok && r.Code == code
}

// refusalError is fatal unless another node, or a later time, may answer otherwise. CONNACK and
// DISCONNECT give their codes the same meanings.
func refusalError(code byte, properties *packets.Properties, connected bool) error {
	refusal := &Refusal{Code: code, Reason: properties.ReasonString}
	switch code {
	case packets.DisconnectNormalDisconnection, packets.DisconnectUnspecifiedError, packets.ConnackServerUnavailable,
		packets.DisconnectServerBusy, packets.DisconnectServerShuttingDown, packets.DisconnectKeepAliveTimeout,
		packets.DisconnectSessionTakenOver, packets.DisconnectMessageRateTooHigh, packets.DisconnectQuotaExceeded,
		packets.DisconnectUseAnotherServer, packets.DisconnectServerMoved, packets.DisconnectConnectionRateExceeded,
		packets.DisconnectMaximumConnectTime:
		return refusal
	case packets.DisconnectImplementationSpecificError:
		if connected { // this node cannot read a message; in a CONNACK, it is about what was asked
			return refusal
		}
	}
	return fatalError{refusal}
}
