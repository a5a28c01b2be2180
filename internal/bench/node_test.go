package bench

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/node"
)

func TestAgainstANode(t *testing.T) {
	const anyPort = "127.0.0.1:0"
	n, err := node.Start(t.Context(), node.Config{
		NodeID: "a", DataDir: t.TempDir(), MQTT: anyPort, HTTP: anyPort, Cluster: anyPort, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	defer func() { must(t, n.Close()) }()
	must(t, n.WaitReady(t.Context()))
	target := Target{Nodes: []string{n.MQTTAddr(), "mqtt://" + n.MQTTAddr()}}
	awaitSessions := func(t *testing.T, want uint64) {
		t.Helper()
		eventually.Check(t, func() error {
			status, err := api.Get[api.Status](t.Context(), "http://"+n.HTTPAddr()+"/v1/status")
			if err == nil && status.Sessions != want {
				return fmt.Errorf("%d sessions, want %d", status.Sessions, want)
			}
			return err
		})
	}

	t.Run("each workload delivers all and leaves no session", func(t *testing.T) {
		for _, w := range Workloads() {
			want := counts{published: 20, acknowledged: 20, delivered: 20}
			switch w {
			case FanOut:
				want.delivered = 60
			case FanOut0:
				want.delivered, want.acknowledged = 60, 0
			case Connect:
				want = counts{connected: 3}
			default:
			}
			r := measure(t, target, specWithCount(w, 3, 20))
			expectCounts(t, r, want)
			if r.PerSecond <= 0 || r.SessionsLeft > 0 || (r.Latency == nil) != (w == Backlog) {
				t.Errorf("got %+v", r)
			}
			awaitSessions(t, 0)
		}
	})

	t.Run("payloads from the smallest to one above the read buffer", func(t *testing.T) {
		for _, size := range []int{stampBytes, maxReadBytes + limits.KiB} {
			s := specWithCount(Pairs, 1, 3)
			s.Size = size
			expectCounts(t, measure(t, target, s), counts{published: 3, acknowledged: 3, delivered: 3})
		}
	})

	t.Run("an interrupted run removes its sessions", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := Run(ctx, target, specWithCount(Pairs, 2, 1<<30), Observer{Began: func() {
			awaitSessions(t, 4)
			cancel()
		}})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		awaitSessions(t, 0)
	})
}
