package client_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/braidmq/braidmq/client"
)

// cable lies between one client and its node, and fails when told to.
type cable struct {
	// mute loses what the client sends, and deaf what it is sent.
	mute, deaf atomic.Bool
	// lost and received count bytes.
	lost, received, dials atomic.Int64

	mu        sync.Mutex
	unplugged bool
	conn      net.Conn
}

func (c *cable) cluster() client.Cluster { return client.Cluster{Dial: c.dial} }

func (c *cable) dial(ctx context.Context, network, address string) (_ net.Conn, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dials.Add(1); c.unplugged {
		return nil, errors.New("the cable is unplugged")
	}
	if c.conn, err = new(net.Dialer).DialContext(ctx, network, address); err != nil {
		return nil, err
	}
	return &strand{Conn: c.conn, cable: c}, nil
}

// unplug ends the connection, and refuses others until plug.
func (c *cable) unplug() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unplugged = true; c.conn != nil {
		_ = c.conn.Close()
	}
}

func (c *cable) plug() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unplugged = false
	c.mute.Store(false)
	c.deaf.Store(false)
}

func (c *cable) replug() {
	c.unplug()
	c.plug()
}

// swallow waits until do has made the cable lose that many bytes.
func (s scene) swallow(c *cable, bytes int64, do func()) {
	s.Helper()
	bytes += c.lost.Load()
	do()
	s.await("the cable to lose a packet", func() bool { return c.lost.Load() >= bytes })
}

type strand struct {
	net.Conn
	cable *cable
	// deaf stays set, so that the client never hears the far side of a gap.
	deaf bool
}

func (s *strand) Read(p []byte) (int, error) {
	for {
		n, err := s.Conn.Read(p)
		if s.deaf = s.deaf || s.cable.deaf.Load(); !s.deaf || err != nil {
			s.cable.received.Add(int64(n))
			return n, err
		}
		s.cable.lost.Add(int64(n))
	}
}

func (s *strand) Write(p []byte) (int, error) {
	if s.cable.mute.Load() {
		s.cable.lost.Add(int64(len(p)))
		return len(p), nil
	}
	return s.Conn.Write(p)
}
