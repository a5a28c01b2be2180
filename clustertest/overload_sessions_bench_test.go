//go:build linux

package clustertest_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func startForStorm(b *testing.B) (_ *testcluster.Cluster, follower *testcluster.Node) {
	c := testcluster.Start(b, testcluster.Options{Nodes: 3, Binary: *stormBinary, QuietLogs: true})
	return c, c.Running(c.Leader())[0]
}

// BenchmarkOverloadWills ends the connections of a fleet on one node, each with a retained will,
// and waits until a backend on another node has every will.
func BenchmarkOverloadWills(b *testing.B) {
	for _, how := range []string{"dropped", "delayed-and-expiring", "node-killed"} {
		b.Run(how, func(b *testing.B) {
			atBothSizes(b, func(b *testing.B, devices int) {
				devices = min(devices, 14_000) // With 20,000 open files, one node takes no more.
				c, follower := startForStorm(b)
				f := &stormFleet{b: b, scheme: "mqtt"}
				check(b, f.connect(devices, func(i int) (string, mqtttest.Options) {
					o := mqtttest.Options{ID: deviceName(i), Version: 5, Persistent: true, Will: new(mqtttest.Retained("status/"+deviceName(i), "offline"))}
					if how == "delayed-and-expiring" {
						o.Will.Properties.WillDelayInterval, o.Properties.SessionExpiryInterval, o.Properties.SessionExpiryIntervalFlag = 2, 2, true
					}
					return follower.MQTT, o
				}))
				backend, err := join(b, c.Leader().MQTT, mqtttest.Options{ID: "backend"}, "status/#")
				check(b, err)
				if how == "node-killed" {
					follower.Kill() // The cluster waits for some seconds before it ends the node's connections.
				}
				withBystanders(b, c, func() error {
					f.drop()
					return awaitWills(b, backend, devices)
				})
			})
		})
	}
}

func awaitWills(b *testing.B, backend *mqtttest.Client, devices int) error {
	var first time.Time
	for heard := map[string]bool{}; len(heard) < devices; {
		pk, err := backend.Await(packets.Publish)
		if err != nil || heard[pk.TopicName] {
			return fmt.Errorf("after %d wills came %q: %w", len(heard), pk.TopicName, err)
		}
		if heard[pk.TopicName] = true; first.IsZero() {
			first = time.Now()
		}
		backend.Ack(pk)
	}
	b.ReportMetric(time.Since(first).Seconds(), "first-to-last-will-s")
	return nil
}

// BenchmarkOverloadFleetMoves has a fleet connect to another node while its old connections are still open.
func BenchmarkOverloadFleetMoves(b *testing.B) {
	atBothSizes(b, func(b *testing.B, devices int) {
		devices = min(devices, 9000) // Each has two sockets.
		c, follower := startForStorm(b)
		to := func(n *testcluster.Node) func(int) (string, mqtttest.Options) {
			return func(i int) (string, mqtttest.Options) {
				return n.MQTT, mqtttest.Options{ID: deviceName(i), Version: 5, Persistent: true}
			}
		}
		check(b, (&stormFleet{b: b, scheme: "mqtt"}).connect(devices, to(follower)))
		moved, leader := &stormFleet{b: b, scheme: "mqtt"}, c.Leader()
		withBystanders(b, c, func() error { return moved.connect(devices, to(leader)) })
		moved.report(devices)
		moved.checkStillConnected()
	})
}

// BenchmarkOverloadOneClientID has a whole fleet use one client id for ten seconds. Then one more client must get it.
func BenchmarkOverloadOneClientID(b *testing.B) {
	atBothSizes(b, func(b *testing.B, devices int) {
		c, follower := startForStorm(b)
		f, options := &stormFleet{b: b, scheme: "mqtt", limit: 10 * time.Second}, mqtttest.Options{ID: "same", Version: 5, Persistent: true}
		withBystanders(b, c, func() error {
			_ = f.connect(devices, func(i int) (string, mqtttest.Options) { return c.Nodes[i%len(c.Nodes)].MQTT, options }) // Most never get a turn.
			ended := time.Now()
			_, err := join(b, follower.MQTT, options)
			b.ReportMetric(time.Since(ended).Seconds(), "recovery-s")
			return err
		})
		b.ReportMetric(float64(f.connected.Load()), "takeovers")
	})
}

// BenchmarkOverloadLargeSessions has one session with the most subscriptions, and then ten, subscribe, resume
// again and again for five seconds, and end.
func BenchmarkOverloadLargeSessions(b *testing.B) {
	for _, sessions := range []int{1, 10} {
		b.Run(strconv.Itoa(sessions), func(b *testing.B) {
			c, _ := startForStorm(b)
			phase := func(name string, each func(ctx context.Context, addr string, o mqtttest.Options) error) {
				b.Run(name, func(b *testing.B) {
					withBystanders(b, c, func() error {
						var all errgroup.Group
						began := time.Now()
						for i := range sessions {
							all.Go(func() error {
								return each(b.Context(), c.Nodes[i%len(c.Nodes)].MQTT, mqtttest.Options{ID: deviceName(i), Persistent: true})
							})
						}
						defer func() { b.ReportMetric(time.Since(began).Seconds(), "took-s") }()
						return all.Wait()
					})
				})
			}
			phase("subscribe", func(_ context.Context, addr string, o mqtttest.Options) error { return subscribeToTheLimit(b, addr, o) })
			phase("resume", func(ctx context.Context, addr string, o mqtttest.Options) error {
				for began := time.Now(); time.Since(began) < 5*time.Second; {
					client, err := joinWithRetry(ctx, b, addr, o)
					if err != nil {
						return err
					}
					if client.Close(); !client.Connack.SessionPresent {
						return fmt.Errorf("%s has lost its session", o.ID)
					}
				}
				return nil
			})
			phase("end", func(ctx context.Context, addr string, o mqtttest.Options) error {
				o.Persistent = false
				_, err := joinWithRetry(ctx, b, addr, o)
				return err
			})
		})
	}
}

func subscribeToTheLimit(b *testing.B, addr string, o mqtttest.Options) error {
	client, err := join(b, addr, o)
	if err != nil {
		return err
	}
	defer client.Close()
	filters := make([]packets.Subscription, 100_000)
	for i := range filters {
		filters[i] = mqtttest.Filter(o.ID + "/" + strconv.Itoa(i) + "/+")
	}
	for part := range slices.Chunk(filters, limits.Filters) {
		client.QueueWithID(mqtttest.SubscribePacket(part...))
		if pk, err := client.Await(packets.Suback); err != nil || slices.Max(pk.ReasonCodes) > 1 {
			return fmt.Errorf("%s has not got its subscriptions: %w", o.ID, err)
		}
	}
	return nil
}

// joinWithRetry tries again each second, as a client does that is told that the node is busy.
func joinWithRetry(ctx context.Context, b *testing.B, addr string, o mqtttest.Options) (client *mqtttest.Client, err error) {
	ctx, cancel := context.WithTimeout(ctx, *stormLimit)
	defer cancel()
	for again := true; again; again = err != nil && wake.Sleep(ctx, stormRetry) {
		client, err = join(b, addr, o)
	}
	return client, err
}
