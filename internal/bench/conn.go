package bench

import (
	"bytes"
	"cmp"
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
	version version
	// receiveMax is how many messages the broker lets the client leave unacknowledged.
	receiveMax int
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

// request sends a packet, and returns the body of the answer, which must have the given type and at least two bytes. Deliveries that
// arrive before the answer stay in the buffer for next.
func (c *conn) request(request []byte, answer byte) ([]byte, error) {
	if err := c.write(request); err != nil {
		return nil, err
	}
	for skipped := 0; ; {
		unread := c.in[c.start+skipped : c.end]
		if len(unread) > 0 && unread[0] != answer && answer == typeConnack { // Another protocol may never fill a packet.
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
		case p.first != answer || len(p.body) < 2:
			return nil, p.unexpected()
		default:
			body := bytes.Clone(p.body)
			copy(unread, unread[n:])
			c.end -= n
			return body, nil
		}
	}
}

// refusal is the code of a CONNACK that refuses the connection. Where MQTT 3.1.1 has a code of the same meaning, it is that one.
type refusal byte

const (
	wrongVersion   refusal = 1
	badClientID    refusal = 2
	unavailable    refusal = 3
	badCredentials refusal = 4
	notAuthorized  refusal = 5
	quotaExceeded  refusal = 0x97
)

func newRefusal(code byte) refusal {
	return cmp.Or(map[byte]refusal{
		0x84: wrongVersion, 0x85: badClientID, 0x86: badCredentials, 0x87: notAuthorized,
		0x88: unavailable, 0x89: unavailable, 0x9f: unavailable,
	}[code], refusal(code))
}

func (r refusal) Error() string {
	reasons := map[refusal]string{
		wrongVersion: "it does not speak this version of MQTT", badClientID: "it rejects the client id",
		unavailable: "it is unavailable, busy or full", badCredentials: "the user's name or password is wrong",
		notAuthorized: "the client is not authorized", quotaExceeded: "it has reached a limit, such as that on its connections",
	}
	if reason, ok := reasons[r]; ok {
		return "the broker refuses the connection: " + reason
	}
	return fmt.Sprintf("the broker refuses the connection with code %#x", byte(r))
}

func (c *conn) connect(id string, clean bool, user, password string) error {
	body, err := c.request(c.version.connectPacket(id, clean, user, password), typeConnack)
	if err != nil {
		return err
	}
	if body[1] != 0 {
		return newRefusal(body[1])
	}
	c.resumed = body[0]&1 != 0
	properties, rest, err := c.version.cutProperties(body[2:])
	if err != nil || len(rest) > 0 {
		return errMalformed
	}
	c.receiveMax, err = receiveMaximum(properties)
	return err
}

func (c *conn) subscribe(filters []string, qos int) error {
	body, err := c.request(c.version.subscribePacket(filters, qos), typeSuback)
	if err != nil {
		return err
	}
	_, granted, err := c.version.cutProperties(body[2:])
	if err != nil || len(granted) != len(filters) {
		return errMalformed
	}
	for i, code := range granted {
		if code > 2 {
			return fmt.Errorf("the broker refuses a subscription to %s", filters[i])
		} else if int(code) != qos {
			return fmt.Errorf("the broker grants QoS %d in place of %d", code, qos)
		}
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
