package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"time"

	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	// failoverTimeout is how long a client of [Pause] waits for a node before it tries the next.
	failoverTimeout = 2 * time.Second
	// redialInterval keeps clients from spinning while no node is up.
	redialInterval = 10 * time.Millisecond
	// A client that is told that the broker is busy waits for about firstBackoff, and twice as long each further time.
	firstBackoff, maxBackoff = 50 * time.Millisecond, time.Second
)

// client is one MQTT client id, with its current connection. conn is nil until the client has connected.
type client struct {
	*conn
	run *run
	id  string
	// node selects the route, modulo their number.
	node    int
	filters []string
	clean   bool
	// hasSession means that the broker may hold a persistent session for the client.
	hasSession bool
	// subscribed is set at the first SUBACK. A session may be present before that, if a refused connect has made it.
	subscribed bool
}

func (r *run) publisherClient(i int) client {
	return client{run: r, id: r.clientPrefix() + "p" + strconv.Itoa(i), clean: true, node: i}
}

// subscriberClient returns subscriber i. It uses the node after that of publisher i, so that messages cross the cluster.
func (r *run) subscriberClient(i int, filters []string) client {
	return client{run: r, id: r.clientPrefix() + "s" + strconv.Itoa(i), clean: r.Clean, node: i + 1, filters: filters}
}

// open is attempt, repeated as a device would repeat it while the broker says that it is busy. It gives up once the
// silence timeout has passed.
func (c *client) open(ctx context.Context) error {
	giveUp := c.run.now() + c.run.SilenceTimeout
	for backoff := firstBackoff; ; backoff = min(2*backoff, maxBackoff) {
		err := c.attempt(ctx, c.run.SilenceTimeout)
		if !errors.Is(err, unavailable) || c.run.now()+backoff > giveUp {
			return err
		}
		if !wake.Sleep(ctx, backoff/2+rand.N(backoff)) {
			return context.Cause(ctx)
		}
		c.run.retries.Add(1)
	}
}

// attempt connects, and subscribes unless the session already has the filters. The connection is closed when ctx ends.
func (c *client) attempt(ctx context.Context, timeout time.Duration) error {
	to := c.run.routes[c.node%len(c.run.routes)]
	err := c.handshake(ctx, to, time.Now().Add(timeout))
	switch failure, isNet := errors.AsType[net.Error](err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case isNet && failure.Timeout():
		err = fmt.Errorf("no answer within %s", timeout)
	}
	return fmt.Errorf("connect to %s: %w", to.address, err)
}

func (c *client) handshake(ctx context.Context, to *route, deadline time.Time) error {
	socket, err := to.dial(ctx, deadline)
	if err != nil {
		return err
	}
	opened := newConn(ctx, socket, to.address)
	opened.version = c.run.version()
	err = opened.connect(c.id, c.clean, c.run.target.Username, c.run.target.Password)
	if _, refused := errors.AsType[refusal](err); !c.clean && !refused && !errors.Is(err, errMalformed) {
		c.hasSession = true
	}
	if err == nil && len(c.filters) > 0 && (!opened.resumed || !c.subscribed) {
		err = opened.subscribe(c.filters, c.run.QoS)
		c.subscribed = err == nil
	}
	if err != nil {
		opened.close()
		return err
	}
	_ = socket.SetDeadline(time.Time{})
	c.conn = opened
	return nil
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
	if c.run.Workload != Pause || errors.Is(cause, errMalformed) || errors.Is(cause, errUnexpectedMessage) || errors.Is(cause, errPublishRefused) {
		return fmt.Errorf("client %s on %s: %w", c.id, c.address, cause)
	}
	c.close()
	for wake.Sleep(ctx, redialInterval) {
		c.node++
		if c.attempt(ctx, failoverTimeout) == nil {
			c.run.reconnects.Add(1)
			return nil
		}
	}
	return context.Cause(ctx)
}
