package clustertest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// BenchmarkGrowthStorm has 1,500 devices, and then 15,000, resume their sessions and subscribe
// again, all at once and each on another node than before. The clock stops at the last SUBACK.
// CPU and commits also count what the cluster does after that. It needs 16,000 open files.
func BenchmarkGrowthStorm(b *testing.B) {
	const size, rounds = 1500, 5
	c := testcluster.Start(b, testcluster.Options{Nodes: 3})
	devices := 0
	for _, times := range []int{1, 10} {
		had, f := devices, figures{}
		devices = times * size / *growthDivisor
		leaveSessions(b, c, had, devices)
		for round := range rounds {
			index := awaitQuiet(b, c)
			sockets, waits := make([]*net.TCPConn, devices), make([]time.Duration, devices)
			began, cpu := time.Now(), c.CPU()
			var storm errgroup.Group
			for i := range devices {
				storm.Go(func() (err error) {
					sockets[i], err = connectDevice(b.Context(), c.Nodes[(i+round+1)%len(c.Nodes)], i, true)
					waits[i] = time.Since(began)
					return err
				})
			}
			check(b, storm.Wait())
			slices.Sort(waits)
			f.add("commits", float64(awaitQuiet(b, c)-index))
			f.add("cpu-µs/conn", inMicros(c.CPU()-cpu)/float64(devices))
			f.add("µs/conn", inMicros(waits[devices-1])/float64(devices))
			f.add("half-ms", inMillis(waits[devices/2]))
			f.add("all-ms", inMillis(waits[devices-1]))
			for _, n := range c.Nodes {
				f.add("max-resident-MiB", float64(n.Memory())/limits.MiB)
			}
			for _, socket := range sockets {
				check(b, dropSocket(socket))
			}
			awaitNoConnections(b, c)
		}
		f.report(b, strconv.Itoa(times)+"x")
	}
}

// leaveSessions leaves an offline session for each of some devices.
func leaveSessions(b *testing.B, c *testcluster.Cluster, from, to int) {
	var devices errgroup.Group
	devices.SetLimit(1000)
	for i := from; i < to; i++ {
		devices.Go(func() error {
			socket, err := connectDevice(b.Context(), c.Nodes[i%len(c.Nodes)], i, false)
			if err != nil {
				return err
			}
			return dropSocket(socket)
		})
	}
	check(b, devices.Wait())
	awaitNoConnections(b, c)
	if have := status(b, c.Leader()).Sessions; have < uint64(to) {
		b.Fatalf("the cluster has %d sessions, want %d", have, to)
	}
}

// connectDevice opens a persistent MQTT 3.1.1 session and subscribes to the device's commands.
// It does without mqtttest, whose buffers would cost more than the broker's work.
func connectDevice(ctx context.Context, n *testcluster.Node, device int, resumes bool) (*net.TCPConn, error) {
	socket, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", n.MQTT)
	if err != nil {
		return nil, err
	}
	ask := func(kind byte, body, want string) error {
		got := make([]byte, len(want))
		_, err := socket.Write(append([]byte{kind, byte(len(body))}, body...))
		if err == nil {
			_, err = io.ReadFull(socket, got)
		}
		if err != nil || !bytes.Equal(got, []byte(want)) {
			return errors.Join(fmt.Errorf("device %d got % x, want % x", device, got, want), err)
		}
		return nil
	}
	text := func(s string) string { return string([]byte{0, byte(len(s))}) + s }
	connack := "\x20\x02\x00\x00"
	if resumes {
		connack = "\x20\x02\x01\x00"
	}
	if err = socket.SetDeadline(time.Now().Add(eventually.Timeout)); err == nil {
		err = ask(0x10, text("MQTT")+"\x04\x00\x00\x3c"+text(deviceName(device)), connack)
	}
	if err == nil {
		err = ask(0x82, "\x00\x01"+text(commandTopic(device))+"\x01", "\x90\x03\x00\x01\x01")
	}
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket.(*net.TCPConn), nil
}

// dropSocket resets the connection, since a closed one would keep its port for a minute.
func dropSocket(socket *net.TCPConn) error { return errors.Join(socket.SetLinger(0), socket.Close()) }

func awaitNoConnections(b *testing.B, c *testcluster.Cluster) {
	for _, n := range c.Nodes {
		awaitStatus(b, n, "no connections", func(s api.Status) bool { return s.Connections == 0 })
	}
}

// awaitQuiet returns the last commit, once there has been none for longer than a
// session waits to commit its progress.
func awaitQuiet(b *testing.B, c *testcluster.Cluster) (index ident.Index) {
	const quiet = 300 * time.Millisecond
	leader, since := c.Leader(), time.Now()
	for ask := time.Tick(quiet / 3); time.Since(since) < quiet; <-ask {
		if now := status(b, leader).Index; now != index {
			index, since = now, time.Now()
		}
	}
	return index
}
