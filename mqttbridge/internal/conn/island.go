package conn

import (
	"errors"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
)

// tooNewToBeLost is well within the silence after which a node is declared lost. The status that
// a device publishes on connecting thus needs no entry.Alive.
const tooNewToBeLost = 3 * time.Second

var errNoReplay = errors.New("this node is cut off from its cluster, so a replay could not be complete")

var errClogged = Unavailable(errors.New("this node is cut off from its cluster, and QoS 2 fills the Receive Maximum: connect again"))

// Why a connection ends at the heal. Its client is to connect again.
var (
	errSuperseded    = Unavailable(errors.New("the cluster ended this session's connection while this node was cut off"))
	errWillPublished = Unavailable(errors.New("the cluster may have published this client's will while this node was cut off"))
	errSetAside      = Unavailable(errors.New("this node has rejoined its cluster: connect again to go on with QoS 2"))
)

// storedSession is the client's session in the store that the node serves from.
func (b *Broker) storedSession(client string) (_ state.Session, onIsland bool, _ error) {
	for {
		fork, from := b.Hub.Fork(), b.Store
		if fork != nil {
			from = fork.Store
		}
		if s, err := from.Session(client); err == nil || b.Hub.Fork() == fork {
			return s, fork != nil, err
		}
	}
}

func isCut(event state.SessionEvent) bool {
	_, ok := event.Change.(hub.IslandStarted)
	return ok
}

// cut leaves a session that commits on the cluster's terms, for its last word.
func (w *writer) cut(cut hub.IslandStarted) {
	if w.terms.needsQuorum() {
		w.end(errNeedsQuorum)
	}
	if w.stranded {
		return
	}
	if w.terms.commits != nil {
		w.source.Fork, w.stranded = cut.Fork, true // its will is the island's to log all the same
		return
	}
	if p := w.session.BeforeIsland(); p != nil && !w.finished {
		w.submit(p)
	}
	w.session.StartIsland(cut.Island)
	w.source.Fork = cut.Fork
}

// rejoin finds out what the cluster has made of the connection meanwhile. One that cannot go
// on keeps the island's terms for its last word.
func (w *writer) rejoin(at ident.Position, news state.IslandEnded) {
	if w.stranded {
		return
	}
	if p := w.session.BeforeRejoin(); p != nil && !w.finished {
		w.submit(p)
	}
	stored, err := w.Store.Session(w.client)
	switch {
	case err != nil:
		err = Unavailable(err)
	case stored.Epoch != w.epoch || !stored.Connected:
		// The cluster's will, if there was one, is older than what the client has said here.
		// But a client that is back on this node must not read as gone.
		back := stored.Epoch.Origin == w.epoch.Origin && w.epoch.Before(stored.Epoch)
		if err = errSuperseded; !back && (w.announced.Load() || w.provisional && stored.Epoch != w.epoch) {
			w.logWill()
		}
	case news.WillPublished || news.AfterSnapshot && w.will != nil:
		err = errWillPublished
	case stored.CarriedOver.Lost > w.untold:
		err = hub.ErrBacklogDropped
	case news.AfterSnapshot && w.awaiting.Load() > 0, !w.session.Rejoin(at, stored):
		err = errSetAside
	}
	if w.source.Fork, w.stranded = nil, err != nil; err != nil {
		w.end(err)
	}
	w.announced.Store(false)
	w.provisional = false
}

// announce comes before a publish to the will's topic, which may outrank a will that the
// cluster has published unknown to this node.
func (r *reader) announce() {
	if r.Hub.Fork() != nil {
		r.announced.Store(true)
	} else if time.Since(r.began) < tooNewToBeLost {
		return
	}
	// If this fails, so does the publish.
	_ = r.append(&entry.StillConnected{User: r.pass.User, Expiry: r.farewell.Expiry, Will: *r.will, WillDelay: r.willDelay}, nil)
}

// logWill makes the will a publish of the island's own. The cluster would publish it only
// at the heal, above all that the device has said since.
func (w *writer) logWill() {
	if w.will != nil && !w.finished && !w.willIsDenied() {
		will := *w.will
		will.WillOf = &w.epoch
		_ = w.append(&will, nil) // fails only if the origin has ended, whose seal publishes it
	}
}

// lastWill comes before a disconnect. A will that has a delay is left to the fork's timers.
func (w *writer) lastWill(farewell entry.Disconnect) {
	if w.source.Fork != nil && !farewell.DropWill && min(w.willDelay, farewell.Expiry) == 0 && !w.inbox.Ended() {
		w.logWill()
	}
}

// afterQuorum counts an answer that only the cluster can give, until it has.
func (c *conn) afterQuorum(answer func()) func() {
	c.awaiting.Add(1)
	return func() {
		c.awaiting.Add(-1)
		answer()
	}
}
