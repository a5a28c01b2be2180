package simulation

import (
	"context"
	"errors"
	"fmt"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/source"
)

var errLeft = errors.New("the device left")

// conn stands in for package conn: the same steps, taken when the world says so.
type conn struct {
	*node
	device *device
	client string
	label  string
	op     entry.Connect

	// up and down are the socket. The device has given it up once it is abandoned, and
	// the node once it is closed.
	up, down          []packet
	abandoned, closed bool
	// cause is why the connection is to end.
	cause    error
	farewell entry.Disconnect

	epoch ident.Epoch
	inbox *hub.Inbox
	// asked is the connection that was last asked to make way, and evictWait is how long for.
	asked     ident.Epoch
	evictWait time.Duration
	claiming  bool

	// session is nil until the connect is applied.
	session   *session.Session
	source    source.Source
	numbering entry.Numbering
	// said is the version of its last message in the log.
	said ident.Version
	// reporting is the Progress that is not yet recorded.
	reporting        *entry.Progress
	reported, ticked time.Duration
}

func (c *conn) String() string { return c.label }

func (c *conn) end(cause error) {
	if c.cause == nil {
		c.cause = cause
	}
}

func (c *conn) append(op entry.Op, acknowledge func()) {
	c.note("%s appends %s", c, operation{op})
	if err := c.replicator.Append(context.Background(), entry.Entry{Client: c.client, Epoch: c.epoch, Op: op}, acknowledge); err != nil {
		c.end(err)
	}
	synctest.Wait()
}

// work takes one turn.
func (c *conn) work() {
	if c.abandoned && len(c.up) == 0 && (c.healing || c.chance(10)) { // by a reset, or the keepalive
		c.end(errLeft)
	}
	switch {
	case c.closed:
	case c.session != nil:
		c.serve()
	case c.inbox == nil && c.cause == nil:
		c.attempt()
	case c.claiming:
		c.awaitConnect()
	case c.cause != nil:
		c.close()
	case len(c.inbox.TakeEvents()) > 0 || c.now() > c.evictWait:
		c.inbox.Close()
		c.attempt()
	}
}

// attempt asks the session's connection to end if it has not yet, and else connects.
func (c *conn) attempt() {
	current, err := c.store.Session(c.client)
	c.must(err)
	if claim := c.op.Producer; claim != nil {
		producer, err := c.store.Producer(claim.Name)
		c.must(err)
		claim.Previous = producer.Epoch
	}
	c.epoch, c.op.Previous = c.replicator.NewEpoch(current.Epoch), current.Epoch
	c.audit.conns[c.epoch] = c
	c.inbox = c.hub.Open(c.epoch, wake.NewSignal(), c.end)
	if c.claiming = !current.Connected || current.Epoch == c.asked; c.claiming {
		c.append(&c.op, nil)
		return
	}
	c.asked, c.evictWait = current.Epoch, c.now()+c.upTo(time.Second)
	c.inbox.WatchEnd(current.Epoch)
	c.append(&entry.Evict{Holder: current.Epoch}, nil)
}

func (c *conn) awaitConnect() {
	events := c.inbox.TakeEvents()
	if len(events) == 0 {
		if c.cause != nil {
			c.saw(withdrawn)
			c.farewell.Withdrawn = true
			c.append(&c.farewell, nil)
			c.close()
		}
		return
	}
	connected, ok := events[0].Change.(state.Connected)
	if !ok {
		c.inbox.Close()
		c.inbox, c.claiming = nil, false
		return
	}
	about := session.Connection{Client: c.client, Since: events[0].At, Window: c.device.window, Persistent: c.op.Expiry != entry.WithConnection}
	c.session, c.source = session.New(about, connected.Session, connected.Subscriptions), source.Source{Cluster: c.store}
	c.reported, c.ticked = c.now(), c.now()
	c.down = append(c.down, connack{resumed: connected.Resumed, last: connected.Written.Number})
	c.handle(events[1:])
	c.serve()
}

func (c *conn) close() {
	c.note("%s is closed: %v", c, c.cause)
	if c.closed = true; c.inbox != nil {
		c.inbox.Close()
	}
}

// operation is an entry in the trace.
type operation struct{ entry.Op }

func (o operation) String() string {
	switch op := o.Op.(type) {
	case *entry.Publish:
		return fmt.Sprintf("publish %s to %s", op.Payload, op.Topic)
	case *entry.Connect:
		return fmt.Sprintf("connect after %s", ident.Stamp(op.Previous))
	case *entry.Progress:
		text := fmt.Sprintf("progress to %d, in flight %v", op.Cursor, op.Inflight)
		for _, group := range op.Groups {
			text += fmt.Sprintf(", %d lanes, stalled %t", len(group.Lanes), group.Stalled)
		}
		return text
	case *entry.Disconnect:
		text := fmt.Sprintf("disconnect, without will %t, withdrawn %t", op.DropWill, op.Withdrawn)
		if op.Progress != nil {
			text += ", " + operation{op.Progress}.String()
		}
		return text
	}
	return fmt.Sprintf("%T%+[1]v", o.Op)
}
