package gossip_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/replication/internal/gossip"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

type directory struct{ self member.Peer }

func (d directory) Self() member.Peer          { return d.self }
func (directory) Generation() ident.Generation { return 0 }
func (directory) Addr(member.ID) string        { return "" }
func (directory) Learn(member.Peer)            {}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sockets describes the process's IP sockets, each by its type and its own port.
func sockets(t *testing.T) (all []string) {
	files, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	for _, file := range files {
		fd, _ := strconv.Atoi(file.Name())
		kind, _ := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_TYPE)
		network := map[int]string{syscall.SOCK_STREAM: "tcp", syscall.SOCK_DGRAM: "udp"}[kind]
		name, _ := syscall.Getsockname(fd) // nil for any other file
		switch name := name.(type) {
		case *syscall.SockaddrInet4:
			all = append(all, fmt.Sprint(network, name.Port))
		case *syscall.SockaddrInet6:
			all = append(all, fmt.Sprint(network, name.Port))
		}
	}
	return all
}

// Only the links are encrypted, and left to itself memberlist opens UDP and TCP ports of its own.
func TestGossipHasNoSocketButTheLinks(t *testing.T) {
	var ofLinks sync.Map
	note := func(addr net.Addr) { ofLinks.Store(fmt.Sprint("tcp", addr.(*net.TCPAddr).Port), true) }
	dial := func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := host.Real().Dial(ctx, addr)
		if err == nil {
			note(conn.LocalAddr())
		}
		return conn, err
	}
	for _, inherited := range sockets(t) {
		ofLinks.Store(inherited, true)
	}
	keys, err := peernet.NewKeys([]string{"the cluster's own key"})
	must(t, err)
	start := func(id member.ID) (*gossip.Gossip, member.Peer) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		note(listener.Addr())
		self, logger := member.Peer{ID: id, Addr: listener.Addr().String()}, slog.New(slog.DiscardHandler)
		mux := peernet.Serve(listener, dial, keys, directory{self}, logger)
		g, err := gossip.Start(self, mux, logger)
		must(t, err)
		t.Cleanup(func() { must(t, errors.Join(g.Close(), mux.Close())) })
		return g, self
	}
	a, _ := start("a~1")
	_, b := start("b~1")

	must(t, a.Join(b)) // by a stream, and then by packets
	eventually.Check(t, func() error {
		if !a.Ping(b) {
			return errors.New("no answer to a ping")
		}
		for _, socket := range sockets(t) {
			if _, ok := ofLinks.Load(socket); !ok {
				return fmt.Errorf("the socket %s is not a link's", socket)
			}
		}
		return nil
	})
}
