package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	// A read buffer starts small, for the sake of many idle clients, and doubles whenever a read fills it.
	minReadBytes = 256
	maxReadBytes = 256 * limits.KiB
	// disconnectTimeout is how long a DISCONNECT may wait for a full socket, or for the broker to close.
	disconnectTimeout = time.Second
)

var errClosed = errors.New("the broker closed the connection")

// conn is one MQTT connection. It belongs to one goroutine, but any goroutine may call close.
type conn struct {
	socket  net.Conn
	address string
	// resumed means that the broker had the session.
	resumed bool
	// in[start:end] is read but not yet handled. need is a lower bound on the size of the next packet.
	in               []byte
	start, end, need int
	close            func()
}

// newConn closes the socket when ctx ends. That unblocks a read, so reads need no deadline.
func newConn(ctx context.Context, socket net.Conn, address string) *conn {
	disconnect := sync.OnceFunc(func() {
		_ = socket.SetWriteDeadline(time.Now().Add(disconnectTimeout))
		_, _ = socket.Write([]byte{typeDisconnect, 0}) // The broker may be gone already.
		_ = socket.Close()
	})
	stop := context.AfterFunc(ctx, disconnect)
	return &conn{socket: socket, address: address, in: make([]byte, minReadBytes), close: func() {
		stop()
		disconnect()
	}}
}

// fill reads from the socket once. It invalidates the packets that next has returned, which point into the buffer.
func (c *conn) fill() error {
	size := max(len(c.in), c.need)
	if c.end == len(c.in) && size < maxReadBytes {
		size *= 2
	}
	unread := c.in[c.start:c.end]
	if size > len(c.in) {
		c.in = make([]byte, size)
	}
	c.start, c.end = 0, copy(c.in, unread)
	n, err := c.socket.Read(c.in[c.end:])
	c.end += n
	switch {
	case n > 0:
		return nil
	case errors.Is(err, io.EOF):
		return errClosed
	}
	return err
}

// next reports whether the buffer has a whole packet, and returns it.
func (c *conn) next() (_ packet, ok bool, _ error) {
	p, size, err := cutPacket(c.in[c.start:c.end])
	if err != nil || size > c.end-c.start {
		c.need = size
		return packet{}, false, err
	}
	c.start += size
	return p, true, nil
}

func (c *conn) write(b []byte) error {
	_, err := c.socket.Write(b)
	return err
}

// request sends a packet, and returns the body of the answer, which must have the given type and size. Deliveries that
// arrive before the answer stay in the buffer for next.
func (c *conn) request(request []byte, answer byte, size int) ([]byte, error) {
	if err := c.write(request); err != nil {
		return nil, err
	}
	for skipped := 0; ; {
		unread := c.in[c.start+skipped : c.end]
		if len(unread) > 0 && unread[0] != answer && (answer == typeConnack || unread[0]&0xf0 != typePublish) {
			return nil, errMalformed
		}
		switch p, n, err := cutPacket(unread); {
		case err != nil:
			return nil, err
		case n > len(unread):
			c.need = skipped + n
			if err := c.fill(); err != nil {
				return nil, err
			}
		case p.kind() == typePublish:
			skipped += n
		case len(p.body) != size:
			return nil, errMalformed
		default:
			body := bytes.Clone(p.body)
			copy(unread, unread[n:])
			c.end -= n
			return body, nil
		}
	}
}

// refusal is the return code of a CONNACK that refuses the connection.
type refusal byte

const (
	badCredentials refusal = 4
	notAuthorized  refusal = 5
)

func (r refusal) Error() string {
	reasons := map[refusal]string{
		1: "it does not speak MQTT 3.1.1", 2: "it rejects the client id", 3: "it is unavailable",
		badCredentials: "the user's name or password is wrong", notAuthorized: "the client is not authorized",
	}
	if reason, ok := reasons[r]; ok {
		return "the broker refuses the connection: " + reason
	}
	return fmt.Sprintf("the broker refuses the connection with code %d", byte(r))
}

func (c *conn) connect(request []byte) error {
	body, err := c.request(request, typeConnack, 2)
	if err != nil {
		return err
	}
	if body[1] != 0 {
		return refusal(body[1])
	}
	c.resumed = body[0]&1 != 0
	return nil
}

func (c *conn) subscribe(filter string, qos int) error {
	switch body, err := c.request(subscribePacket(filter, qos), typeSuback, 3); {
	case err != nil:
		return err
	case body[2] > 2:
		return fmt.Errorf("the broker refuses a subscription to %s", filter)
	case int(body[2]) != qos:
		return fmt.Errorf("the broker grants QoS %d in place of %d", body[2], qos)
	}
	return nil
}

// disconnectAndWait waits for the broker to close its end, by when the broker knows that the client is offline.
func (c *conn) disconnectAndWait() {
	_ = c.socket.SetDeadline(time.Now().Add(disconnectTimeout))
	if c.write([]byte{typeDisconnect, 0}) == nil {
		_, _ = io.Copy(io.Discard, c.socket) // A broker need not close, so a timeout is no error.
	}
	_ = c.socket.Close()
	c.close()
}
