package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// redirectingDialer dials whichever broker the test has named, and can break the connection.
type redirectingDialer struct {
	mu     sync.Mutex
	target string
	latest net.Conn
}

func (s *redirectingDialer) dial(ctx context.Context, network, _ string) (_ net.Conn, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest, err = new(net.Dialer).DialContext(ctx, network, s.target)
	return s.latest, err
}

func (s *redirectingDialer) replug(target string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.target = target
	_ = s.latest.Close()
}

func (s *redirectingDialer) cluster() client.Cluster {
	return client.Cluster{Nodes: []string{s.target}, Dial: s.dial, Logger: slog.New(slog.DiscardHandler)}
}

func startTestNode(t *testing.T) (context.Context, client.Cluster) {
	cluster, stop := exampleCluster()
	t.Cleanup(stop)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx, cluster
}

func writeAll(ctx context.Context, cluster client.Cluster, payloads ...string) {
	w := valueOrPanic(client.NewWriter(client.WriterConfig{Cluster: cluster}))
	for _, payload := range payloads {
		orPanic(w.Write(ctx, client.Message{Topic: "jobs", Payload: []byte(payload)}))
	}
	orPanic(w.Close(ctx))
}

// An errgroup cancels with the error of its first goroutine, which may be another's ErrClosed.
func TestCloseReportsWhatIsLeftWhateverTheCause(t *testing.T) {
	never := func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("down") }
	cluster := client.Cluster{Nodes: []string{"127.0.0.1:1"}, Dial: never, Logger: slog.New(slog.DiscardHandler)}
	w := valueOrPanic(client.NewWriter(client.WriterConfig{Cluster: cluster}))
	orPanic(w.Write(t.Context(), client.Message{Topic: "jobs"}))
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(fmt.Errorf("read: %w", client.ErrClosed))
	err := w.Close(ctx)
	if failure, ok := errors.AsType[*client.WriteError](err); !ok || len(failure.Unwritten) != 1 {
		t.Fatalf("Close returned %v, with a message unwritten", err)
	}
}

func TestTimeConnectedIsNotTakenFromTheRecoveryWindow(t *testing.T) {
	ctx, direct := startTestNode(t)
	board := &redirectingDialer{target: direct.Nodes[0]}
	cluster := board.cluster()
	cluster.Keepalive, cluster.RecoveryWindow = time.Minute, 2*time.Second
	w := valueOrPanic(client.NewWriter(client.WriterConfig{Cluster: cluster}))
	valueOrPanic(w.Flush(ctx))
	time.Sleep(cluster.RecoveryWindow) // idle, and before the first ping
	board.replug(direct.Nodes[0])
	if err := errors.Join(w.Write(ctx, client.Message{Topic: "jobs"}), w.Close(ctx)); err != nil {
		t.Fatal(err)
	}
}

// Another history has other messages at the same positions.
func TestReaderEndsInAnotherGeneration(t *testing.T) {
	ctx, first := startTestNode(t)
	_, second := startTestNode(t)
	config := client.ReaderConfig{Cluster: second, Filters: []string{"jobs"}, Session: "billing"}
	orPanic(valueOrPanic(client.NewReader(ctx, config)).Close(ctx))
	writeAll(ctx, second, "second 1", "second 2")

	board := &redirectingDialer{target: first.Nodes[0]}
	config.Cluster = board.cluster()
	r := valueOrPanic(client.NewReader(ctx, config))
	defer r.Close(ctx)
	writeAll(ctx, first, "first 1")
	valueOrPanic(r.Read(ctx))
	board.replug(second.Nodes[0])
	if d, err := r.Read(ctx); err == nil {
		t.Fatalf("read on, at %q", d.Payload)
	} else if !errors.Is(err, client.ErrSessionLost) {
		t.Fatal(err)
	}
}

// heldBack is a connection whose first write, and whose close, are stuck in the network.
type heldBack struct {
	net.Conn
	connect chan []byte
}

func (h heldBack) Write(p []byte) (int, error) {
	h.connect <- append([]byte(nil), p...)
	return 0, errors.New("stuck")
}

func TestUnnamedReaderOutlivesItsOwnLateConnect(t *testing.T) {
	ctx, direct := startTestNode(t)
	connect, cluster, dials := make(chan []byte, 1), direct, 0
	cluster.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if dials++; dials == 1 && err == nil {
			conn = heldBack{conn, connect}
		}
		return conn, err
	}
	r := valueOrPanic(client.NewReader(ctx, client.ReaderConfig{Cluster: cluster, Filters: []string{"jobs"}, Group: "workers"}))
	defer r.Close(ctx)
	late := valueOrPanic(net.Dial("tcp", direct.Nodes[0]))
	defer late.Close()
	valueOrPanic(late.Write(<-connect))
	valueOrPanic(late.Read(make([]byte, 1))) // its CONNACK
	writeAll(ctx, direct, "wash")
	if _, err := r.Read(ctx); err != nil {
		t.Fatal(err)
	}
}

// nodeWithLoss reports seven lost messages in its CONNACK, and answers the SUBSCRIBE with code.
func nodeWithLoss(code byte) client.Cluster {
	return client.Cluster{Nodes: []string{"127.0.0.1:1"}, Dial: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			valueOrPanic(packets.ReadPacket(theirs))
			valueOrPanic((&packets.Connack{SessionPresent: true, Properties: &packets.Properties{User: []packets.User{
				{Key: extension.Generation, Value: ident.Generation(1).String()}, {Key: extension.Lost, Value: "7"},
			}}}).WriteTo(theirs))
			id := valueOrPanic(packets.ReadPacket(theirs)).PacketID()
			valueOrPanic((&packets.Suback{PacketID: id, Reasons: []byte{code}, Properties: new(packets.Properties)}).WriteTo(theirs))
			_, _ = packets.ReadPacket(theirs) // the DISCONNECT
		}()
		return ours, nil
	}}
}

func TestARefusedReaderTellsOfItsSessionsLoss(t *testing.T) {
	_, err := client.NewReader(t.Context(), client.ReaderConfig{Cluster: nodeWithLoss(0x87), Filters: []string{"jobs"}, Session: "billing"})
	_, refused := errors.AsType[*client.RefusedError](err)
	if lost, ok := errors.AsType[*client.LostError](err); !ok || lost.Count != 7 || !refused {
		t.Fatalf("NewReader returned %v", err)
	}
}

func TestCloseTellsOfALossThatReadHasNot(t *testing.T) {
	r := valueOrPanic(client.NewReader(t.Context(), client.ReaderConfig{Cluster: nodeWithLoss(1), Filters: []string{"jobs"}, Session: "billing"}))
	err := r.Close(t.Context())
	if lost, ok := errors.AsType[*client.LostError](err); !ok || lost.Count != 7 {
		t.Fatalf("Close returned %v", err)
	}
}

// A message that is still being worked on when its lane is granted anew comes a second time.
func TestGrantNumberTellsARepeatFromItsOriginal(t *testing.T) {
	ctx, direct := startTestNode(t)
	board := &redirectingDialer{target: direct.Nodes[0]}
	var started sync.Map
	r := valueOrPanic(client.NewReader(ctx, client.ReaderConfig{
		Cluster: board.cluster(), Filters: []string{"jobs"}, Group: "workers",
		OnStart: func(_ context.Context, grant client.Grant) (string, error) {
			started.Store(grant.Lane, grant)
			return "", nil
		},
	}))
	defer r.Close(ctx)
	writeAll(ctx, direct, "wash")
	original := valueOrPanic(r.Read(ctx))
	board.replug(direct.Nodes[0])
	repeat := valueOrPanic(r.Read(ctx))
	if repeat.Token != original.Token {
		t.Fatalf("read %q", repeat.Payload)
	}
	grant, _ := started.Load(repeat.Lane)
	if repeat.GrantNumber <= original.GrantNumber || repeat.GrantNumber != grant.(client.Grant).Number {
		t.Fatalf("grants %d and then %d, and the hook had %+v", original.GrantNumber, repeat.GrantNumber, grant)
	}
}

func TestReaderEndsIfItsSessionWasReplacedMeanwhile(t *testing.T) {
	ctx, direct := startTestNode(t)
	board, replaced := &redirectingDialer{target: direct.Nodes[0]}, make(chan struct{})
	cluster, dials := board.cluster(), 0
	cluster.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if dials++; dials > 1 {
			<-replaced
		}
		return board.dial(ctx, network, address)
	}
	r := valueOrPanic(client.NewReader(ctx, client.ReaderConfig{Cluster: cluster, Filters: []string{"jobs", "news"}, Session: "billing"}))
	defer r.Close(ctx)
	board.replug(direct.Nodes[0])
	other := client.ReaderConfig{Cluster: direct, Filters: []string{"news"}, Session: "billing", Reset: true}
	orPanic(valueOrPanic(client.NewReader(ctx, other)).Close(ctx))
	close(replaced)
	writeAll(ctx, direct, "wash")
	soon, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if _, err := r.Read(soon); !errors.Is(err, client.ErrSessionLost) {
		t.Fatalf("Read returned %v", err)
	}
}
