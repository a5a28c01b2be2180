package client_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// script is what a node does after the CONNECT. A nil script refuses the dial.
type script func(net.Conn)

var errRefused = errors.New("connection refused")

// scriptedNodes are fake nodes that follow scripts. They run on synctest's clock, so times are exact and cost nothing.
type scriptedNodes struct {
	mu sync.Mutex
	// scripts are played one for each dial, and the last for ever.
	scripts []script
	dialled []string
	times   []time.Time
	connect *packets.Connect
}

func (st *scriptedNodes) dial(_ context.Context, _, address string) (net.Conn, error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	play := st.scripts[min(len(st.dialled), len(st.scripts)-1)]
	if st.dialled, st.times = append(st.dialled, address), append(st.times, time.Now()); play == nil {
		return nil, errRefused
	}
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		if p, err := packets.ReadPacket(far); err == nil {
			st.mu.Lock()
			st.connect = p.Content.(*packets.Connect)
			st.mu.Unlock()
			play(far)
		}
	}()
	return near, nil
}

func (st *scriptedNodes) cluster(window time.Duration) client.Cluster {
	return client.Cluster{Nodes: []string{"a:1", "b:1"}, Dial: st.dial, Keepalive: time.Minute, RecoveryWindow: window}
}

func sendPacket(p io.WriterTo) script { return func(c net.Conn) { _, _ = p.WriteTo(c) } }

func sequence(steps ...script) script {
	return func(c net.Conn) {
		for _, step := range steps {
			step(c)
		}
	}
}

func sendConnack(last string) script {
	return sendPacket(&packets.Connack{Properties: &packets.Properties{User: []packets.User{{Key: extension.LastSeq, Value: last}}}})
}

func sendDisconnect(code byte) script {
	return sendPacket(&packets.Disconnect{ReasonCode: code, Properties: new(packets.Properties)})
}

func ignore(c net.Conn) { _, _ = io.Copy(io.Discard, c) }

func ignoreFor(d time.Duration) script {
	return func(c net.Conn) {
		_ = c.SetReadDeadline(time.Now().Add(d))
		ignore(c)
	}
}

// answer gives every publish this code.
func answer(code byte) script {
	return func(c net.Conn) {
		for p, err := packets.ReadPacket(c); err == nil && p.Type != packets.DISCONNECT; p, err = packets.ReadPacket(c) {
			switch p.Type {
			case packets.PINGREQ:
				sendPacket(new(packets.Pingresp))(c)
			case packets.PUBLISH:
				sendPacket(&packets.Puback{PacketID: p.PacketID(), ReasonCode: code, Properties: new(packets.Properties)})(c)
			}
		}
	}
}

var healthy = sequence(sendConnack("0"), answer(0))

func withScriptedNodes(t *testing.T, scripts []script, test func(fixture, *scriptedNodes)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := fixtureAt(t, "")
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		s.ctx = ctx
		test(s, &scriptedNodes{scripts: scripts})
	})
}

// outcome writes one message, unless the Writer has ended by then.
func (s fixture) outcome(cluster client.Cluster) error {
	w := s.writer(client.WriterConfig{Cluster: cluster})
	return cmp.Or(w.Write(s.ctx, s.message("a")), w.Close(s.ctx))
}

// logLines takes what is logged at the default level, while it has room.
type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	select {
	case l <- string(p):
	default:
	}
	return len(p), nil
}

func (l logLines) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }
