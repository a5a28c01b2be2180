package link

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/endpoint"
)

// connectionResult says how long a connection lasted after its CONNACK. worked means that the node sent a packet after
// the CONNACK, and did not then disconnect over a message that it could not read.
type connectionResult struct {
	lasted time.Duration
	worked bool
}

// runConnection connects to node and exchanges packets. It returns a nil error only if the handler has sent a
// DISCONNECT.
func (l *Link) runConnection(ctx context.Context, node endpoint.Endpoint, connect *packets.Connect, connackDeadline time.Time, handler Handler) (none connectionResult, _ error) {
	dialing, cancel := context.WithDeadline(ctx, connackDeadline)
	defer cancel()
	password, err := l.Password(dialing)
	if err != nil {
		return none, fmt.Errorf("no password: %w", err)
	} else if len(password) > math.MaxUint16 {
		return none, fatalError{ErrLongPassword}
	}
	connect.Password, connect.PasswordFlag = []byte(password), password != ""
	conn, socket, err := l.dial(dialing, node)
	if err != nil {
		return none, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	c := &connection{Conn: conn}
	c.in.Reader, c.out.buffer = bufio.NewReaderSize(c, limits.WriteBytes), bufio.NewWriterSize(c, limits.WriteBytes)
	connack, err := l.handshake(c, connect, connackDeadline)
	if err != nil {
		return none, err
	}
	if err := handler.Connected(connack); err != nil {
		return none, fatalError{err}
	}

	began := time.Now()
	var sending sync.WaitGroup
	sendCtx, stopSending := context.WithCancel(ctx)
	// A write error is ignored, because receive fails too and may still read the node's DISCONNECT with the reason.
	sending.Go(func() { _ = l.send(sendCtx, c, handler) })
	received, err := l.receive(c, handler)
	stopSending()
	_ = socket.Close()
	sending.Wait()
	if c.out.sentDisconnect.Load() {
		return none, nil
	}
	if handlerErr := handler.Disconnected(err); handlerErr != nil {
		err = fatalError{handlerErr}
	}
	return connectionResult{lasted: time.Since(began), worked: received && !hasCode(err, packets.DisconnectImplementationSpecificError)}, err
}

// dial returns the connection and the socket under its TLS. Closing the socket never blocks, unlike closing TLS.
func (l *Link) dial(ctx context.Context, node endpoint.Endpoint) (conn, socket net.Conn, _ error) {
	socket, err := l.Dial(ctx, "tcp", node.Address)
	if err != nil || !node.TLS {
		return socket, socket, err
	}
	config := cmp.Or(l.TLS, new(tls.Config)).Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(node.Address)
	}
	secured := tls.Client(socket, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = socket.Close()
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			err = fatalError{fmt.Errorf("%s: %w", node.Address, err)}
		}
		return nil, nil, err
	}
	return secured, socket, nil
}

func (l *Link) handshake(c *connection, connect *packets.Connect, connackDeadline time.Time) (*packets.Connack, error) {
	connect.ProtocolName, connect.ProtocolVersion, connect.KeepAlive = "MQTT", 5, uint16(l.Keepalive/time.Second)
	connect.Username, connect.UsernameFlag = l.Username, l.Username != ""
	_ = c.SetDeadline(connackDeadline)
	c.out.Packet(connect)
	if err := c.out.flush(); err != nil {
		return nil, err
	}
	// Check the packet type first: another protocol's bytes could be decoded as a length of hundreds of MiB.
	if first, err := c.in.Peek(1); err != nil {
		return nil, fmt.Errorf("no CONNACK: %w", err)
	} else if first[0] != packets.CONNACK<<4 {
		return nil, errors.New("the answer is not MQTT")
	}
	answer, err := c.in.next()
	if err != nil {
		return nil, fmt.Errorf("no MQTT 5 CONNACK: %w", err)
	}
	connack := answer.(*packets.Connack)
	if connack.ReasonCode != packets.ConnackSuccess {
		return nil, refusalError(connack.ReasonCode, connack.Properties, false)
	}
	c.readTimeout = l.Keepalive
	if connack.Properties.ServerKeepAlive != nil && *connack.Properties.ServerKeepAlive > 0 {
		c.readTimeout = time.Duration(*connack.Properties.ServerKeepAlive) * time.Second
	}
	return connack, c.SetDeadline(time.Time{})
}

// receive passes packets to the handler until the connection ends.
func (l *Link) receive(c *connection, handler Handler) (received bool, _ error) {
	c.beforeRead = handler.Received
	for ; ; received = true {
		packet, err := c.in.next()
		if err != nil {
			return received, err
		}
		switch p := packet.(type) {
		case *packets.Disconnect:
			return received, refusalError(p.ReasonCode, p.Properties, true)
		case *packets.Pingresp:
		default:
			if err := handler.Receive(p); err != nil {
				return received, fatalError{err}
			}
		}
	}
}

// send writes the handler's packets, and pings. It flushes only when the handler has nothing more, which batches them.
func (l *Link) send(ctx context.Context, c *connection, handler Handler) error {
	ping := time.NewTicker(c.readTimeout / 3)
	defer ping.Stop()
	for out := &c.out; ; {
		if handler.Send(out) && out.err == nil && !out.sentDisconnect.Load() {
			continue
		}
		if err := out.flush(); err != nil || out.sentDisconnect.Load() {
			return err
		}
		select {
		case <-l.Wake:
		case <-ctx.Done():
			return nil
		case <-ping.C:
			out.Packet(new(packets.Pingreq))
		}
	}
}

// connection fails a read after readTimeout of silence. It ignores errors in setting deadlines, as the next read fails
// too.
type connection struct {
	net.Conn
	in  input
	out Output
	// readTimeout is zero until the CONNACK, which has a deadline of its own.
	readTimeout time.Duration
	// beforeRead is nil until the CONNACK too.
	beforeRead func()
}

func (c *connection) Read(p []byte) (int, error) {
	if c.beforeRead != nil {
		c.beforeRead()
	}
	c.extendDeadline()
	return c.Conn.Read(p)
}

func (c *connection) extendDeadline() {
	if c.readTimeout > 0 {
		_ = c.SetReadDeadline(time.Now().Add(c.readTimeout))
	}
}

// Write extends the read deadline while a long upload makes progress, because pings have to wait behind the upload.
func (c *connection) Write(p []byte) (written int, err error) {
	for chunk := range slices.Chunk(p, limits.WriteBytes) {
		n, err := c.Conn.Write(chunk)
		written += n
		if err != nil {
			return written, err
		}
		if n == limits.WriteBytes {
			c.extendDeadline()
		}
	}
	return written, nil
}
