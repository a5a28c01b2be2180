package bench

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/protocol/endpoint"
)

// Target says how to reach a broker.
type Target struct {
	// Nodes are each host:port, or an mqtt:// or mqtts:// URL. Clients are spread over them.
	Nodes []string
	// TLS, if not nil, is used for every node but those given as mqtt://.
	TLS                *tls.Config
	Username, Password string
}

const (
	// failoverTimeout is how long a client of [Pause] waits for a node before it tries the next.
	failoverTimeout = 2 * time.Second
	// redialInterval keeps clients from spinning while no node is up.
	redialInterval = 10 * time.Millisecond
)

// client is one MQTT client id, with its current connection. conn is nil until the client has connected.
type client struct {
	*conn
	run   *run
	id    string
	clean bool
	// node selects the endpoint, modulo their number.
	node int
	// filter is empty for a publisher.
	filter string
	// hasSession, if not nil, is set to true once the broker may hold a persistent session for the client.
	hasSession *bool
}

func (r *run) publisherClient(i int) client {
	return client{run: r, id: r.clientPrefix() + "p" + strconv.Itoa(i), clean: true, node: i}
}

// subscriberClient returns subscriber i. It uses the node after that of publisher i, so that messages cross the cluster.
func (r *run) subscriberClient(i int, filter string) client {
	c := client{run: r, id: r.clientPrefix() + "s" + strconv.Itoa(i), clean: r.Clean, node: i + 1, filter: filter}
	if !c.clean {
		c.hasSession = &r.sessions[i]
	}
	return c
}

// open connects, and subscribes unless the session was resumed. The connection is closed when ctx ends.
func (c *client) open(ctx context.Context, timeout time.Duration) error {
	e := c.run.endpoints[c.node%len(c.run.endpoints)]
	err := c.handshake(ctx, e, time.Now().Add(timeout))
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("no answer within %s", timeout)
	}
	return fmt.Errorf("connect to %s: %w", e.Address, err)
}

func (c *client) handshake(ctx context.Context, e endpoint.Endpoint, deadline time.Time) error {
	dialing, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	socket, err := c.run.target.dial(dialing, e)
	if err != nil {
		return err
	}
	opened := newConn(ctx, socket, e.Address)
	_ = socket.SetDeadline(deadline) // This fails only on a closed socket, and then so does the next write.
	err = opened.connect(connectPacket(c.id, c.clean, c.run.target.Username, c.run.target.Password))
	if _, refused := errors.AsType[refusal](err); c.hasSession != nil && !refused && !errors.Is(err, errMalformed) {
		*c.hasSession = true
	}
	if err == nil && c.filter != "" && !opened.resumed {
		err = opened.subscribe(c.filter, c.run.QoS)
	}
	if err != nil {
		opened.close()
		return err
	}
	_ = socket.SetDeadline(time.Time{})
	c.conn = opened
	return nil
}

var errOpenFiles = errors.New("too few open files are allowed: raise the limit with ulimit -n, or use fewer clients")

func (t Target) dial(ctx context.Context, e endpoint.Endpoint) (socket net.Conn, err error) {
	plain := &net.Dialer{KeepAlive: -1}
	if e.TLS {
		socket, err = (&tls.Dialer{NetDialer: plain, Config: t.TLS}).DialContext(ctx, "tcp", e.Address)
	} else {
		socket, err = plain.DialContext(ctx, "tcp", e.Address)
	}
	switch {
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE):
		return nil, errOpenFiles
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, errors.New("the connection is refused (is a broker running at this address?)")
	}
	return socket, err
}

// read pays for a deadline only in [Pause], whose clients fail over.
func (c *client) read() error {
	if c.run.Workload == Pause {
		_ = c.socket.SetReadDeadline(time.Now().Add(failoverTimeout))
	}
	return c.fill()
}

// failOver tries the nodes in turn in [Pause]. In other workloads, and after a protocol error, it returns the error.
func (c *client) failOver(ctx context.Context, cause error) error {
	if c.run.Workload != Pause || errors.Is(cause, errMalformed) || errors.Is(cause, errUnexpectedMessage) {
		return fmt.Errorf("client %s on %s: %w", c.id, c.address, cause)
	}
	c.close()
	for wake.Sleep(ctx, redialInterval) {
		c.node++
		if c.open(ctx, failoverTimeout) == nil {
			c.run.reconnects.Add(1)
			return nil
		}
	}
	return context.Cause(ctx)
}

// removeSessions deletes each persistent session by connecting with a clean one.
func (r *run) removeSessions(ctx context.Context) (left int) {
	r.phase.Store(Cleaning)
	ctx, cancel := context.WithTimeout(ctx, r.Cleanup)
	defer cancel()
	r.forEach(len(r.sessions), func(i int) bool {
		c := r.subscriberClient(i, "")
		c.clean, c.hasSession = true, nil
		for tries := len(r.endpoints); r.sessions[i] && tries > 0 && ctx.Err() == nil; tries-- {
			if c.open(ctx, r.SilenceTimeout) == nil {
				c.close()
				r.sessions[i] = false
				r.removed.Add(1)
			}
			c.node++
		}
		return ctx.Err() == nil
	})
	for _, held := range r.sessions {
		if held {
			left++
		}
	}
	return left
}
