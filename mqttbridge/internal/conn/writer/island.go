package writer

import (
	"errors"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
)

// These end a connection on an island or at the heal. Its client is to connect again.
var (
	errWindowAwaitsQuorum = env.Unavailable(errors.New("this node is cut off from its cluster, and QoS 2 fills the Receive Maximum: connect again"))
	errSuperseded         = env.Unavailable(errors.New("the cluster ended this session's connection while this node was cut off"))
	errWillPublished      = env.Unavailable(errors.New("the cluster may have published this client's will while this node was cut off"))
	errQoS2Unfinished     = env.Unavailable(errors.New("this node has rejoined its cluster: connect again to go on with QoS 2"))
)

type islandState struct {
	// cannotContinue is set if the session could not follow the hub to a fork, or back. It keeps
	// the positions of the store that it was on, and has only its disconnect left to append.
	cannotContinue bool
	// acceptedConnect is set if the present island has accepted the connect.
	acceptedConnect bool
	// untoldLosses counts the session's lost messages that the CONNACK could not report.
	untoldLosses uint64
}

// startIsland switches the session to the fork.
func (w *Writer) startIsland(started hub.IslandStarted) {
	if w.Conn.Options.NeedsQuorum() {
		w.Conn.End(env.ErrNeedsQuorum) // The connection still switches, so that the island logs its will.
	}
	if w.island.cannotContinue {
		return
	}
	if w.Conn.Options.Commits != nil {
		w.island.cannotContinue = true // The fork is set all the same, since the island must log the will.
	} else {
		w.appendProgress(w.session.BeforeIsland())
		w.session.StartIsland(started.Island)
	}
	w.source.Fork = started.Fork
}

// endIsland switches the session back to the cluster's store, or ends the connection if the cluster has moved on
// without it. It reads the session from that store, so it also works after a snapshot.
func (w *Writer) endIsland(at ident.Position, ended state.IslandEnded) {
	if w.island.cannotContinue {
		return
	}
	w.appendProgress(w.session.BeforeRejoin())
	epoch := w.Conn.Epoch
	stored, err := w.node.Store.Session(w.Conn.Client)
	switch {
	case err != nil:
		err = env.Unavailable(err)
	case stored.Epoch != epoch || !stored.Connected:
		err = errSuperseded
		// The will is logged again in two cases: the client's publishes on the island outrank the cluster's will, or the
		// cluster has refused a connect that the island accepted. A client that has reconnected here must not appear gone.
		reconnected := stored.Epoch.Origin == epoch.Origin && epoch.Before(stored.Epoch)
		if !reconnected && (w.Conn.WroteWillTopic.Load() || w.island.acceptedConnect && stored.Epoch != epoch) {
			w.appendWill()
		}
	case ended.WillPublished || ended.AfterSnapshot && w.Conn.Will != nil:
		err = errWillPublished
	case stored.CarriedOver.Lost > w.island.untoldLosses:
		err = hub.ErrBacklogDropped
	case ended.AfterSnapshot && w.Queue.AwaitsQuorum():
		err = errQoS2Unfinished
	default:
		if ok := w.session.Rejoin(at, stored); !ok {
			err = errQoS2Unfinished
		}
	}
	w.source.Fork, w.island.cannotContinue, w.island.acceptedConnect = nil, err != nil, false
	w.Conn.WroteWillTopic.Store(false)
	if err != nil {
		w.Conn.End(err)
	}
}

// appendWillIfDue comes before a disconnect, and acts only on an island. A will with a delay is left to the fork's timers,
// and that of a connection which the hub has already ended is not this writer's to log.
func (w *Writer) appendWillIfDue(disconnect entry.Disconnect) {
	if w.source.Fork != nil && !disconnect.DropWill && min(w.Conn.WillDelay, disconnect.Expiry) == 0 && !w.Inbox.Ended() {
		w.appendWill()
	}
}

// appendWill logs the will as a publish of the island's own. Apply would stamp it only at
// the heal, and it would then outrank all that the device has published since.
func (w *Writer) appendWill() {
	if w.Conn.Will != nil && !w.finished && !w.Conn.WillIsDenied() {
		will := *w.Conn.Will
		will.WillOf = &w.Conn.Epoch
		_ = w.Conn.Append(&will, nil) // This fails only if the origin has ended, whose seal publishes the will.
	}
}
