package conn

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

const (
	// connectPacketWait is how long a client has to send its CONNECT.
	connectPacketWait = 10 * time.Second
	// connectCommitWait is how long the cluster has to commit it.
	connectCommitWait = 10 * time.Second
)

var (
	errClientLeft     = errors.New("the client left")
	errConnectTimeout = Unavailable(errors.New("the cluster did not commit the connect in time"))
)

// connect reads the CONNECT and takes the session. The writer that it returns
// has the CONNACK in its buffer.
func (c *conn) connect() (*writer, error) {
	c.input.allow(connectPacketWait, 0)
	pk, err := c.packets.Read()
	c.encode.Version = c.packets.Version()
	if err != nil {
		return nil, err
	}
	c.encode.MaxSize = int(pk.Properties.MaximumPacketSize)
	welcome := codec.Welcome{MaxPacketSize: c.MaxPacketSize}
	if c.client = strings.Clone(pk.Connect.ClientIdentifier); c.client == "" {
		c.client = "braid-" + rand.Text()
		welcome.AssignedID = c.client
	}
	if c.expiry = entry.Expiry(pk.Properties.SessionExpiryInterval); c.encode.Version != codec.V5 && !pk.Connect.Clean {
		c.expiry = entry.Never
	}
	window := limits.Window
	if asked := int(pk.Properties.ReceiveMaximum); asked > 0 {
		window = min(window, asked)
	}
	keepalive := time.Duration(pk.Connect.Keepalive) * time.Second

	events, err := c.takeSession(pk.Connect.Clean)
	if err != nil {
		return nil, err
	}
	c.input.allow(0, keepalive*3/2)
	connected := events[0].Change.(state.Connected)
	welcome.SessionPresent = connected.Resumed
	w := newWriter(c, window, events[0].At, connected)
	w.out = c.encode.Connack(w.out, welcome)
	w.handle(events[1:])
	return w, nil
}

// takeSession commits the connect. Its events start with Connected.
func (c *conn) takeSession(clean bool) ([]state.SessionEvent, error) {
	timeout := time.AfterFunc(connectCommitWait, func() { c.end(errConnectTimeout) })
	defer timeout.Stop()
	arrived := time.Now()
	if err := c.Log.AwaitService(c.ctx); err != nil {
		return nil, Unavailable(err)
	}
	// A connect that is made long after its client asked could wipe the session that
	// the client has since begun elsewhere. So it is made only if the client still waits.
	const promptly = 50 * time.Millisecond
	for fresh := time.Since(arrived) < promptly; fresh || c.clientWaits(); fresh = false {
		events, err := c.tryConnect(clean)
		if err != nil {
			return nil, err
		}
		if _, outdated := events[0].Change.(state.Outdated); !outdated {
			return events, nil
		}
		c.inbox.Close()
	}
	return nil, errClientLeft
}

func (c *conn) tryConnect(clean bool) ([]state.SessionEvent, error) {
	// A connect that is sure to be refused must not take the session from anyone.
	if c.ctx.Err() != nil {
		return nil, context.Cause(c.ctx)
	}
	previous, err := c.Store.Session(c.client)
	if err != nil {
		return nil, Unavailable(err)
	}
	c.epoch = c.Log.NewEpoch(previous.Epoch)
	c.inbox = c.Hub.Open(c.client, c.epoch, c.wake, c.end)
	if err := c.append(&entry.Connect{Previous: previous.Epoch, Clean: clean, Expiry: c.expiry}, nil); err != nil {
		c.inbox.Close()
		return nil, err
	}
	for {
		if news := c.inbox.Take(0, false); len(news.Events) > 0 {
			return news.Events, nil
		}
		select {
		case <-c.wake:
		case <-c.ctx.Done():
			c.inbox.Close()
			// One commit can both give the session and take it away. CONNACK has no
			// code for that, so the client is accepted and then disconnected.
			if news := c.inbox.Take(0, false); len(news.Events) > 0 {
				return news.Events, nil
			}
			c.disconnect(nil) // in case the connect is applied after all
			return nil, context.Cause(c.ctx)
		}
	}
}

func (c *conn) clientWaits() bool {
	c.input.allow(time.Millisecond, 0)
	err := c.packets.Probe()
	return err == nil || errors.Is(err, os.ErrDeadlineExceeded)
}

func (c *conn) refuse(cause error) {
	c.end(cause)
	c.logEnd("refused a connection", cause)
	if code := (packets.Code{}); errors.As(cause, &code) {
		c.input.cutOffSoon()
		_, _ = c.socket.Write(c.encode.Refuse(nil, code)) // the client may be gone already
		c.closeWrite()
		c.drain()
	}
}
