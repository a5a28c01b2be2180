package membership

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

// Each node keeps an idle connection, a watch, to every other member. The kernel closes it when the member's process
// ends, which tells of that long before any timeout. The node draws two conclusions, which need different evidence:
//
//   - The member is gone if its watch breaks and the next call fails. A firewall or a proxy can do the same to a live
//     member. So this only saves waits that would end the same way: for a leader that is silent, or for a ping.
//   - The member has exited if, moreover, the watch ended with a FIN and both sides saw the same addresses on it. A
//     firewall resets or drops, and a proxy changes the addresses. So the FIN came from the member's own socket, which it
//     keeps open for as long as it has clients. This is proof enough to publish their wills.

const (
	// The caller renews a watch after watchLength, so that it also finds a member whose machine has gone without a word.
	watchLength = controlTimeout
	// watchTimeout is when the member itself closes a watch. The caller has stopped believing it long before.
	watchTimeout = 6 * watchLength
)

// watchInfo is a member's answer to a watch.
type watchInfo struct {
	// Local and Remote are the connection's addresses, as the member sees them.
	Local  string `json:"local"`
	Remote string `json:"remote"`
	// Origin is what Config.VolatileOrigin returns.
	Origin ident.Incarnation `json:"origin,omitempty"`
}

func (m *Manager) serveWatch(conn net.Conn) {
	info := watchInfo{Local: conn.LocalAddr().String(), Remote: conn.RemoteAddr().String(), Origin: m.VolatileOrigin()}
	if conn.SetDeadline(time.Now().Add(watchTimeout)) == nil && peernet.WriteJSON(conn, response{Watch: &info}) == nil {
		_, _ = conn.Read(make([]byte, 1)) // The caller sends nothing more, so this only waits.
	}
}

// watcher watches one member.
type watcher struct {
	*Manager
	id      member.ID
	setGone func(member.ID, bool)
	// logged is the last run of the member whose watch was logged.
	logged member.Peer

	mu      sync.Mutex
	gone    bool
	changed wake.Broadcast
	// exited is the origin of the last run that is proved to have exited, or zero.
	exited ident.Incarnation
}

// watchEnd is how a watch has ended.
type watchEnd struct {
	// held is false if the call failed, or the member is of a release that has no watches.
	held bool
	// broken means that the watch ended before its renewal was due.
	broken bool
	// exited is not zero if the way in which the watch broke is proof.
	exited ident.Incarnation
}

// watchMembers runs a watcher for every other member until ctx ends.
func (m *Manager) watchMembers(ctx context.Context, members func() []member.Membership, setGone func(member.ID, bool)) {
	var watching sync.WaitGroup
	defer watching.Wait()
	stops := map[member.ID]context.CancelFunc{}
	for more := true; more; more = wake.NextTick(ctx, fastInterval) {
		former := stops
		stops = map[member.ID]context.CancelFunc{}
		for _, other := range members() {
			if stop := former[other.ID]; stop != nil {
				stops[other.ID] = stop
				delete(former, other.ID)
			} else if other.ID != m.NodeFile.Self().ID {
				whileMember, stop := context.WithCancel(ctx)
				stops[other.ID] = stop
				w := &watcher{Manager: m, id: other.ID, setGone: setGone}
				watching.Go(func() { w.run(whileMember) })
			}
		}
		for _, stop := range former {
			stop()
		}
	}
}

// run calls a member that is down every fastInterval, even without a leader. formerpeers.go relies on that.
func (w *watcher) run(ctx context.Context) {
	w.watchers.Store(w.id, w)
	defer w.watchers.CompareAndDelete(w.id, w)
	defer w.setGone(w.id, false)
	for last := (watchEnd{}); ctx.Err() == nil; {
		learnt := w.NodeFile.learnt()
		end, err := w.watch(ctx)
		if err != nil && last.broken && ctx.Err() == nil {
			w.noteGone(last.exited)
		}
		if last = end; !end.held {
			select {
			case <-time.After(fastInterval):
			case <-learnt: // The member may have started again.
			case <-ctx.Done():
			}
		}
	}
}

// watch holds one watch until it ends. It fails if the member does not answer.
func (w *watcher) watch(ctx context.Context) (end watchEnd, _ error) {
	renewAt := time.Now().Add(watchLength)
	conn, err := w.Mux.Dial(ctx, w.id, peernet.Control)
	if err != nil {
		return end, err
	}
	conn = peernet.CloseWith(ctx, conn)
	defer conn.Close()
	var resp response
	if err := errors.Join(conn.SetDeadline(renewAt), peernet.WriteJSON(conn, request{Watch: true}), peernet.ReadJSON(conn, &resp)); err != nil {
		return end, err
	}
	info := resp.Watch
	if info == nil {
		w.noteAnswer(0)
		return end, nil
	}
	w.noteAnswer(info.Origin)
	direct := info.Local == conn.RemoteAddr().String() && info.Remote == conn.LocalAddr().String()
	if peer := w.NodeFile.peers()[w.id]; peer != w.logged {
		w.logged = peer
		w.Logger.Info("watching a member", "member", w.id.Name(), "direct", direct)
	}
	_, err = conn.Read(make([]byte, 1)) // The member sends nothing more, so this only waits.
	end = watchEnd{held: true, broken: time.Now().Before(renewAt)}
	if direct && errors.Is(err, io.EOF) {
		end.exited = info.Origin
	}
	return end, nil
}

func (w *watcher) noteGone(exited ident.Incarnation) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.exited = cmp.Or(exited, w.exited)
	w.changeGone(true)
}

// noteAnswer takes back the exit of an origin that still answers. A node whose own machine was suspended can find its
// watch closed after watchTimeout, while its clock says that no time has passed.
func (w *watcher) noteAnswer(origin ident.Incarnation) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if origin == w.exited {
		w.exited = 0
	}
	w.changeGone(false)
}

// changeGone is called with mu held.
func (w *watcher) changeGone(gone bool) {
	if gone != w.gone {
		w.gone = gone
		w.changed.Notify()
		w.setGone(w.id, gone)
	}
}

// isGone also returns a channel that is closed when its answer changes.
func (m *Manager) isGone(id member.ID) (gone bool, changed <-chan struct{}) {
	stored, watched := m.watchers.Load(id)
	if !watched {
		return false, nil
	}
	w := stored.(*watcher)
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.gone, w.changed.Changed()
}

// HasExited reports whether this node has proof that an origin's process has ended, and has left no entries on its disk.
func (m *Manager) HasExited(origin ident.Incarnation) (exited bool) {
	for _, stored := range m.watchers.Range {
		w := stored.(*watcher)
		w.mu.Lock()
		exited = exited || origin != 0 && w.exited == origin
		w.mu.Unlock()
	}
	return exited
}
