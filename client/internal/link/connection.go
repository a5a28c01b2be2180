package link

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/endpoint"
)

// connection takes silence for the end. Setting a deadline fails only if the next read will.
type connection struct {
	net.Conn
	in  *bufio.Reader
	out *bufio.Writer
	// silence is zero until the CONNACK, whose wait has a limit of its own.
	silence time.Duration
	left    atomic.Bool
}

func (c *connection) Read(p []byte) (int, error) {
	c.extend()
	return c.Conn.Read(p)
}

func (c *connection) extend() {
	if c.silence > 0 {
		_ = c.SetReadDeadline(time.Now().Add(c.silence))
	}
}

// Write counts a long upload that moves as a sign of life, since pings wait behind it.
func (c *connection) Write(p []byte) (written int, err error) {
	for chunk := range slices.Chunk(p, limits.WriteBytes) {
		n, err := c.Conn.Write(chunk)
		if written += n; err != nil {
			return written, err
		}
		if n == limits.WriteBytes {
			c.extend()
		}
	}
	return written, nil
}

// outcome is how long a connection lasted from its CONNACK, and whether it got anywhere.
type outcome struct {
	lasted time.Duration
	worked bool
}

// use runs one connection. It returns nil only if the peer left.
func (l *Link) use(ctx context.Context, node endpoint.Endpoint, hello *packets.Connect, answerBy time.Time, peer Peer) (o outcome, _ error) {
	dialing, cancel := context.WithDeadline(ctx, answerBy)
	defer cancel()
	password, err := l.Password(dialing)
	if err != nil {
		return o, fmt.Errorf("no password: %w", err)
	} else if len(password) > math.MaxUint16 {
		return o, fatal{ErrLongPassword}
	}
	hello.Password, hello.PasswordFlag = []byte(password), password != ""
	conn, socket, err := l.dial(dialing, node)
	if err != nil {
		return o, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	c := &connection{Conn: conn}
	c.in, c.out = bufio.NewReaderSize(c, limits.WriteBytes), bufio.NewWriterSize(c, limits.WriteBytes)
	connack, err := l.greet(c, hello, answerBy)
	if err != nil {
		return o, err
	}
	if err := peer.Connected(connack); err != nil {
		return o, fatal{err}
	}

	began := time.Now()
	var sending sync.WaitGroup
	sendCtx, stopSending := context.WithCancel(ctx)
	// After a failed write, the reader may still find the node's reason.
	sending.Go(func() { _ = l.send(sendCtx, c, peer) })
	heard, err := l.receive(c, peer)
	stopSending()
	_ = socket.Close()
	sending.Wait()
	if c.left.Load() {
		return o, nil
	}
	if ends := peer.Disconnected(err); ends != nil {
		err = fatal{ends}
	}
	return outcome{lasted: time.Since(began), worked: heard && !hasCode(err, packets.DisconnectImplementationSpecificError)}, err
}

func (l *Link) greet(c *connection, hello *packets.Connect, answerBy time.Time) (*packets.Connack, error) {
	hello.ProtocolName, hello.ProtocolVersion, hello.KeepAlive = "MQTT", 5, uint16(l.Keepalive/time.Second)
	hello.Username, hello.UsernameFlag = l.Username, l.Username != ""
	_ = c.SetDeadline(answerBy)
	if _, err := hello.WriteTo(c.out); err != nil {
		return nil, err
	}
	if err := c.out.Flush(); err != nil {
		return nil, err
	}
	// Looked at first: another protocol's bytes could read as a length of hundreds of MiB.
	if first, err := c.in.Peek(1); err != nil {
		return nil, fmt.Errorf("no CONNACK: %w", err)
	} else if first[0] != packets.CONNACK<<4 {
		return nil, errors.New("the answer is not MQTT")
	}
	answer, err := packets.ReadPacket(c.in)
	if err != nil {
		return nil, fmt.Errorf("no MQTT 5 CONNACK: %w", err)
	}
	connack := answer.Content.(*packets.Connack)
	if connack.ReasonCode != packets.ConnackSuccess {
		return nil, refused(connack.ReasonCode, connack.Properties, false)
	}
	if c.silence = l.Keepalive; connack.Properties.ServerKeepAlive != nil && *connack.Properties.ServerKeepAlive > 0 {
		c.silence = time.Duration(*connack.Properties.ServerKeepAlive) * time.Second
	}
	return connack, c.SetDeadline(time.Time{})
}

func (l *Link) receive(c *connection, peer Peer) (heard bool, _ error) {
	for ; ; heard = true {
		packet, err := packets.ReadPacket(c.in)
		if err != nil {
			return heard, err
		}
		switch p := packet.Content.(type) {
		case *packets.Disconnect:
			return heard, refused(p.ReasonCode, p.Properties, true)
		case *packets.Pingresp:
		default:
			if err := peer.Receive(p); err != nil {
				return heard, fatal{err}
			}
		}
	}
}

// send batches by opportunity: it flushes when the peer has nothing more.
func (l *Link) send(ctx context.Context, c *connection, peer Peer) error {
	ping := time.NewTicker(c.silence / 3)
	defer ping.Stop()
	for {
		outgoing := peer.Outgoing()
		if len(outgoing) == 0 {
			if err := c.out.Flush(); err != nil {
				return err
			}
			select {
			case <-l.Wake:
			case <-ctx.Done():
				return nil
			case <-ping.C:
				outgoing = append(outgoing, new(packets.Pingreq))
			}
		}
		for _, p := range outgoing {
			_, leaves := p.(*packets.Disconnect)
			c.left.Store(leaves)
			if _, err := p.WriteTo(c.out); err != nil {
				return err
			}
			if leaves {
				return c.out.Flush()
			}
		}
	}
}
