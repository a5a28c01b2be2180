package conn

import (
	"errors"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
)

// departure sums up, for the session, the end of a connection that sent no DISCONNECT.
func departure(cause error) entry.DisconnectReason {
	code, told := errors.AsType[packets.Code](cause)
	if !told {
		return entry.Dropped
	}
	switch code.Code {
	case packets.ErrKeepAliveTimeout.Code:
		return entry.TimedOut
	case packets.ErrSessionTakenOver.Code:
		return entry.TakenOver
	case packets.ErrNotAuthorized.Code, packets.ErrMaxConnectTime.Code, packets.ErrBadUsernameOrPassword.Code, packets.ErrBanned.Code:
		return entry.NotAllowed
	case packets.ErrQuotaExceeded.Code, packets.ErrPacketTooLarge.Code, packets.ErrReceiveMaximum.Code:
		return entry.OverLimit
	case packets.ErrServerShuttingDown.Code:
		return entry.NodeStopped
	case packets.ErrServerUnavailable.Code, packets.ErrServerBusy.Code:
		return entry.NodeUnavailable
	}
	return entry.Rejected
}
