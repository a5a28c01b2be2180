package accept

import (
	"errors"
	"net"
	"sync"
)

// Merge returns one listener for several. Its Addr is that of the first, and closing it closes them all.
func Merge(listeners ...net.Listener) net.Listener {
	if len(listeners) == 1 {
		return listeners[0]
	}
	m := &merged{listeners: listeners, results: make(chan acceptResult), closed: make(chan struct{})}
	m.close = sync.OnceValue(func() (err error) {
		close(m.closed)
		for _, l := range listeners {
			err = errors.Join(err, l.Close())
		}
		m.accepting.Wait()
		return err
	})
	for _, l := range listeners {
		m.accepting.Go(func() { m.forward(l) })
	}
	return m
}

// Addrs returns every address of a listener that Merge has returned.
func Addrs(l net.Listener) (addrs []net.Addr) {
	m, ok := l.(*merged)
	if !ok {
		return []net.Addr{l.Addr()}
	}
	for _, part := range m.listeners {
		addrs = append(addrs, part.Addr())
	}
	return addrs
}

type merged struct {
	listeners []net.Listener
	// results has no buffer, so a listener that keeps failing is retried only at its caller's pace.
	results   chan acceptResult
	closed    chan struct{}
	close     func() error
	accepting sync.WaitGroup
}

type acceptResult struct {
	conn net.Conn
	err  error
}

func (m *merged) forward(l net.Listener) {
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		select {
		case m.results <- acceptResult{conn, err}:
		case <-m.closed:
			if err == nil {
				_ = conn.Close() // Nobody has used it.
			}
			return
		}
	}
}

func (m *merged) Accept() (net.Conn, error) {
	select {
	case result := <-m.results:
		return result.conn, result.err
	case <-m.closed:
		return nil, net.ErrClosed
	}
}

func (m *merged) Close() error   { return m.close() }
func (m *merged) Addr() net.Addr { return m.listeners[0].Addr() }
