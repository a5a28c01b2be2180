package client_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/braidmq/braidmq/client"
)

// faultyNetwork is the network between one client and its node. A test can make it drop bytes or disconnect.
type faultyNetwork struct {
	// dropSent loses what the client sends, and dropReceived what it is sent.
	dropSent, dropReceived atomic.Bool
	// lost and received count bytes.
	lost, received, dials atomic.Int64

	mu        sync.Mutex
	unplugged bool
	conn      net.Conn
}

func (c *faultyNetwork) cluster() client.Cluster { return client.Cluster{Dial: c.dial} }

func (c *faultyNetwork) dial(ctx context.Context, network, address string) (_ net.Conn, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dials.Add(1); c.unplugged {
		return nil, errors.New("the cable is unplugged")
	}
	if c.conn, err = new(net.Dialer).DialContext(ctx, network, address); err != nil {
		return nil, err
	}
	return &faultyConn{Conn: c.conn, cable: c}, nil
}

// unplug ends the connection, and refuses others until plug.
func (c *faultyNetwork) unplug() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unplugged = true; c.conn != nil {
		_ = c.conn.Close()
	}
}

func (c *faultyNetwork) plug() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unplugged = false
	c.dropSent.Store(false)
	c.dropReceived.Store(false)
}

func (c *faultyNetwork) replug() {
	c.unplug()
	c.plug()
}

// awaitLostBytes waits until do has made the network lose that many bytes.
func (s fixture) awaitLostBytes(c *faultyNetwork, bytes int64, do func()) {
	s.Helper()
	bytes += c.lost.Load()
	do()
	s.await("the cable to lose a packet", func() bool { return c.lost.Load() >= bytes })
}

type faultyConn struct {
	net.Conn
	cable *faultyNetwork
	// dropReceived stays set, so that the client never hears the far side of a gap.
	dropReceived bool
}

func (s *faultyConn) Read(p []byte) (int, error) {
	for {
		n, err := s.Conn.Read(p)
		if s.dropReceived = s.dropReceived || s.cable.dropReceived.Load(); !s.dropReceived || err != nil {
			s.cable.received.Add(int64(n))
			return n, err
		}
		s.cable.lost.Add(int64(n))
	}
}

func (s *faultyConn) Write(p []byte) (int, error) {
	if s.cable.dropSent.Load() {
		s.cable.lost.Add(int64(len(p)))
		return len(p), nil
	}
	return s.Conn.Write(p)
}
