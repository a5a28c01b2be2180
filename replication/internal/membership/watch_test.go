package membership

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

const watchedOrigin ident.Incarnation = 7

// port is a listener on loopback that can end its connections as a process or a firewall does.
type port struct {
	net.Listener
	// refuses makes the port close each new connection at once.
	refuses atomic.Bool

	mu    sync.Mutex
	conns []*net.TCPConn
}

func openPort(t *testing.T) *port {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &port{Listener: listener}
	t.Cleanup(p.exit)
	return p
}

func (p *port) Accept() (net.Conn, error) {
	conn, err := p.Listener.Accept()
	for ; err == nil && p.refuses.Load(); conn, err = p.Listener.Accept() {
		_ = conn.Close()
	}
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.conns = append(p.conns, conn.(*net.TCPConn))
	}
	return conn, err
}

func (p *port) closeConns(reset bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		if reset {
			_ = conn.SetLinger(0)
		}
		_ = conn.Close()
	}
}

func (p *port) exit()   { _ = p.Close(); p.closeConns(false) }
func (p *port) reject() { _ = p.Close(); p.closeConns(true) }

// relayTo passes each connection on to addr, as a proxy does.
func (p *port) relayTo(t *testing.T, addr string) {
	var relaying sync.WaitGroup
	t.Cleanup(func() { p.exit(); relaying.Wait() })
	relaying.Go(func() {
		for near, err := p.Accept(); err == nil; near, err = p.Accept() {
			far, err := host.Real().Dial(t.Context(), addr)
			if err != nil {
				_ = near.Close()
				continue
			}
			relaying.Go(func() { _, _ = io.Copy(far, near); _ = far.Close() })
			relaying.Go(func() { _, _ = io.Copy(near, far); _ = near.Close() })
		}
	})
}

// signalOnWatch is a log that raises its Signal when a watch has begun.
type signalOnWatch struct{ wake.Signal }

func (s signalOnWatch) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "watching a member") {
		s.Raise()
	}
	return len(line), nil
}

func managerOn(t *testing.T, name string, p *port, advertise string, origin ident.Incarnation, log io.Writer) *Manager {
	t.Helper()
	file, logger := openIn(t, t.TempDir(), StartOptions{Name: name, Addr: advertise}), slog.New(slog.NewTextHandler(log, nil))
	mux := peernet.Serve(p, host.Real().Dial, nil, file, logger)
	m, err := Start(Config{NodeFile: file, Mux: mux, Logger: logger, VolatileOrigin: func() ident.Incarnation { return origin }})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = m.Close(), mux.Close() })
	return m
}

func startWatching(t *testing.T, m *Manager, id member.ID, setGone func(member.ID, bool)) {
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() {
		m.watchMembers(t.Context(), func() []member.Membership { return []member.Membership{{ID: id}} }, setGone)
	})
}

func TestOnlyAMembersOwnFINProvesThatItHasExited(t *testing.T) {
	type ports struct{ own, proxy *port }
	for name, test := range map[string]struct {
		proxied, localAck bool
		fault             func(ports)
		gone, exited      bool
	}{
		"the process ends":               {fault: func(p ports) { p.own.exit() }, gone: true, exited: true},
		"it ends with a log on its disk": {localAck: true, fault: func(p ports) { p.own.exit() }, gone: true},
		"it ends behind a proxy":         {proxied: true, fault: func(p ports) { p.own.exit() }, gone: true},
		"its proxy ends":                 {proxied: true, fault: func(p ports) { p.proxy.exit() }, gone: true},
		"a firewall rejects":             {fault: func(p ports) { p.own.reject() }, gone: true},
		"the link is reset":              {fault: func(p ports) { p.own.closeConns(true) }},
		"the link is closed":             {fault: func(p ports) { p.own.closeConns(false) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, own, began := ports{openPort(t), openPort(t)}, openPort(t), signalOnWatch{wake.NewSignal()}
			advertise, origin := p.own.Addr().String(), watchedOrigin
			if test.proxied {
				p.proxy.relayTo(t, advertise)
				advertise = p.proxy.Addr().String()
			}
			if test.localAck {
				origin = 0
			}
			watched := managerOn(t, "watched", p.own, advertise, origin, io.Discard).NodeFile.Self()
			m := managerOn(t, "watcher", own, own.Addr().String(), 0, began)
			m.NodeFile.Learn(watched)

			reported := wake.NewSignal()
			startWatching(t, m, watched.ID, func(_ member.ID, gone bool) {
				if gone {
					reported.Raise()
				}
			})
			<-began.Signal
			test.fault(p)
			eventually.Check(t, func() error {
				p.own.mu.Lock()
				defer p.own.mu.Unlock()
				if len(reported) == 0 && (test.gone || len(p.own.conns) < 2) {
					return errors.New("the watcher has neither reported the member nor called it again")
				}
				return nil
			})
			if gone, _ := m.isGone(watched.ID); gone != test.gone || m.HasExited(watchedOrigin) != test.exited {
				t.Errorf("gone is %t and exited is %t", gone, m.HasExited(watchedOrigin))
			}
			if m.HasExited(watchedOrigin + 1) {
				t.Error("the proof covers another run's origin")
			}
		})
	}
}

// A member closes a watch that is never renewed, and a caller whose machine was suspended cannot tell how long that took.
func TestOriginThatAnswersAgainHasNotExited(t *testing.T) {
	t.Parallel()
	far, own, began := openPort(t), openPort(t), signalOnWatch{wake.NewSignal()}
	watched := managerOn(t, "watched", far, far.Addr().String(), watchedOrigin, io.Discard).NodeFile.Self()
	m := managerOn(t, "watcher", own, own.Addr().String(), 0, began)
	m.NodeFile.Learn(watched)
	gone := make(chan bool, 3)
	startWatching(t, m, watched.ID, func(_ member.ID, isGone bool) { gone <- isGone })
	<-began.Signal

	far.refuses.Store(true)
	far.closeConns(false)
	if !<-gone || !m.HasExited(watchedOrigin) {
		t.Fatal("the watcher did not take the member to have exited")
	}
	far.refuses.Store(false)
	if <-gone || m.HasExited(watchedOrigin) {
		t.Error("the watcher still takes the member to have exited")
	}
}
