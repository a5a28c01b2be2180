package bench

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestAgainstANode(t *testing.T) {
	const anyPort = "127.0.0.1:0"
	certificate, dir := mqtttest.NewCertificate(t), t.TempDir()
	certFile, keyFile := filepath.Join(dir, "cert"), filepath.Join(dir, "key")
	must(t, errors.Join(os.WriteFile(certFile, certificate.CertPEM, 0o600), os.WriteFile(keyFile, certificate.KeyPEM, 0o600)))
	n, err := node.Start(t.Context(), node.Config{
		NodeID: "a", DataDir: t.TempDir(), MQTT: anyPort, HTTP: anyPort, Cluster: anyPort, Logger: slog.New(slog.DiscardHandler),
		WS: anyPort, WSS: anyPort, TLSCertFile: certFile, TLSKeyFile: keyFile,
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
			case FanOut, SuiteFanOut:
				want.delivered = 60
			case FanOut0:
				want.delivered, want.acknowledged = 60, 0
			case Connect, SuiteConnect:
				want = counts{connected: 3}
			default:
			}
			s := specWithCount(w, 3, 20)
			if s.Rate > 0 {
				s.Rate = 1000
			}
			r := measure(t, target, s)
			expectCounts(t, r, want)
			if r.PerSecond <= 0 || r.SessionsLeft > 0 || (r.Latency == nil) != (w == Backlog) {
				t.Errorf("got %+v", r)
			}
			awaitSessions(t, 0)
		}
	})

	t.Run("every option at once, over WebSockets", func(t *testing.T) {
		target := Target{Nodes: []string{"ws://" + n.WSAddr() + "/mqtt", "wss://" + n.WSSAddr()}, TLS: certificate.Client}
		for w, delivered := range map[Workload]uint64{FanIn: 40, Pairs: 40, FanOut: 80, Backlog: 40, Latency: 40} {
			s := specWithCount(w, 2, 40)
			s.MQTT5, s.Properties, s.QoS, s.Retain, s.Topics, s.Members = true, 2, 2, true, 7, 2
			r := measure(t, target, s)
			expectCounts(t, r, counts{published: 40, acknowledged: 40, delivered: delivered})
			if r.SessionsLeft > 0 || r.RetainedLeft > 0 {
				t.Errorf("got %+v", r)
			}
		}
		awaitSessions(t, 0)
	})

	t.Run("retained values are on as many topics as asked, until they are deleted", func(t *testing.T) {
		var countRetained func(prefix string) int
		countRetained = func(prefix string) (count int) {
			page, err := api.Get[api.Topics](t.Context(), "http://"+n.HTTPAddr()+"/v1/topics?prefix="+prefix)
			must(t, err)
			for _, topic := range page.Topics {
				if topic.Branch {
					count += countRetained(topic.Name)
				} else if topic.Value != nil {
					count++
				}
			}
			return count
		}
		s, during := specWithCount(FanIn, 3, 2*deleteBatch), 0
		s.Retain, s.Topic, s.Topics, s.Window = true, "kept", deleteBatch+1, 512
		_, err := Run(t.Context(), target, s, Observer{Ended: func() { during = countRetained("kept/") }})
		must(t, err)
		if after := countRetained("kept/"); during != s.Topics || after != 0 {
			t.Errorf("%d retained values, and then %d", during, after)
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
