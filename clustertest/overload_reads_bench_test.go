package clustertest_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const (
	fleetTopics = 100_000
	// stormTime is how long a load runs that would take too long to finish.
	stormTime = 8 * time.Second
)

// logFleet publishes messages of 64 bytes to the fleet's topics, in a scattered order.
func logFleet(b *testing.B, c *testcluster.Cluster, messages int, retain bool) {
	payload := string(make([]byte, 64))
	spreadLoad{publishers: 30, window: 256, messages: messages, message: func(_, n int) packets.Packet {
		pk := mqtttest.Message("fleet/"+strconv.Itoa(n*7919%fleetTopics)+"/state", payload)
		pk.FixedHeader.Retain = retain
		return pk
	}}.run(b, c)
}

// atOnce runs do for so many clients together, spread over the nodes, and returns how long that took.
func atOnce(c *testcluster.Cluster, clients int, do func(i int, addr string) error) (time.Duration, error) {
	var all errgroup.Group
	began := time.Now()
	for i := range clients {
		all.Go(func() error { return do(i, c.Nodes[i%len(c.Nodes)].MQTT) })
	}
	err := all.Wait()
	return time.Since(began), err
}

// atOnceWithBystanders is atOnce while the bystanders run.
func atOnceWithBystanders(b *testing.B, c *testcluster.Cluster, clients int, do func(i int, addr string) error) (took time.Duration) {
	withBystanders(b, c, func() (err error) {
		took, err = atOnce(c, clients, do)
		return err
	})
	return took
}

func offlineDevice(i int) mqtttest.Options {
	return mqtttest.Options{ID: "sleeper" + strconv.Itoa(i), Persistent: true}
}

func deviceCommands(i int) string { return "dev/" + strconv.Itoa(i) + "/cmd" }

// visitFor connects, subscribes, takes so many messages and leaves.
func visitFor(b *testing.B, addr string, options mqtttest.Options, messages int, filters ...string) error {
	client, err := join(b, addr, options, filters...)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := takeDeliveries(client, messages); err != nil {
		return fmt.Errorf("%s: %w", options.ID, err)
	}
	client.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}})
	return client.Flush()
}

// BenchmarkOverloadResumes has sessions sleep through a million messages that are not for them. All
// then resume at once, subscribe again, and are owed one command each.
func BenchmarkOverloadResumes(b *testing.B) {
	for _, sessions := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("sessions=", sessions), func(b *testing.B) {
			c := testcluster.Start(b, testcluster.Options{Nodes: 3})
			resume := func(owed int) func(int, string) error {
				return func(i int, addr string) error {
					return visitFor(b, addr, offlineDevice(i), owed, deviceCommands(i), "fleet/+/alarm")
				}
			}
			_, err := atOnce(c, sessions, resume(0))
			check(b, err)
			logFleet(b, c, fleetTopics, true)
			logFleet(b, c, 1_000_000-fleetTopics, false)
			operator := mqtttest.Connect(b, c.Nodes[0].MQTT, mqtttest.Options{ID: "operator"})
			check(b, operator.Stream(sessions, 64, func(i int) packets.Packet { return mqtttest.Message(deviceCommands(i), "wake") }))
			b.ReportMetric(atOnceWithBystanders(b, c, sessions, resume(1)).Seconds(), "all-served-s")
		})
	}
}

// BenchmarkOverloadOneResume times single resumes, each owed one command, as the log grows.
func BenchmarkOverloadOneResume(b *testing.B) {
	const tries, siteTopics = 9, 300
	var (
		c        = testcluster.Start(b, testcluster.Options{Nodes: 3})
		operator = mqtttest.Connect(b, c.Nodes[0].MQTT, mqtttest.Options{ID: "operator"})
		sizes    = []int{100_000, 1_000_000}
		kinds    = []string{"alarm", "site"}
		addr     = following.in(c).MQTT
	)
	check(b, operator.Stream(siteTopics, 64, func(i int) packets.Packet { return mqtttest.Message("site/7/"+strconv.Itoa(i), "") }))
	for i := range len(sizes) * len(kinds) * tries {
		check(b, visitFor(b, addr, offlineDevice(i), 0, deviceCommands(i), []string{"fleet/+/alarm", "site/7/#"}[i/tries%len(kinds)]))
	}
	next, logged := 0, 0
	for _, size := range sizes {
		logFleet(b, c, size-logged, false)
		logged = size
		for _, kind := range kinds {
			f := figures{}
			for range tries {
				operator.Publish(mqtttest.Message(deviceCommands(next), "wake"))
				began := time.Now()
				check(b, visitFor(b, addr, offlineDevice(next), 1))
				f.add("resume-ms", inMillis(time.Since(began)))
				next++
			}
			f.report(b, fmt.Sprint(kind, "/unrelated=", size))
		}
	}
}

// BenchmarkOverloadRetained subscribes many clients at once, over 100,000 retained values.
func BenchmarkOverloadRetained(b *testing.B) {
	c := testcluster.Start(b, testcluster.Options{Nodes: 3})
	logFleet(b, c, fleetTopics, true)
	for _, clients := range []int{500, 5000} {
		for _, kind := range []struct{ name, filter string }{{"prefix", "fleet/%d/#"}, {"plus", "+/%d/state"}, {"unmatched", "fleet/+/alarm"}} {
			b.Run(fmt.Sprint(kind.name, "/clients=", clients), func(b *testing.B) {
				took := atOnceWithBystanders(b, c, clients, func(i int, addr string) error {
					filters := []string{fmt.Sprintf(kind.filter, i)}
					if kind.name == "unmatched" { // The value that follows shows that the first filter is done.
						filters = []string{kind.filter, fmt.Sprintf("fleet/%d/state", i)}
					}
					return visitFor(b, addr, mqtttest.Options{ID: mqtttest.Unique()}, 1, filters...)
				})
				b.ReportMetric(took.Seconds(), "all-served-s")
			})
		}
	}
	for _, clients := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("everything/clients=", clients), func(b *testing.B) { readStorm(b, c, clients, "#") })
	}
}

// BenchmarkOverloadReplays has many clients replay a whole log, and a few messages that lie all over it.
func BenchmarkOverloadReplays(b *testing.B) {
	const rounds = 5
	c := testcluster.Start(b, testcluster.Options{Nodes: 3})
	for range rounds {
		logFleet(b, c, fleetTopics, false)
		mqtttest.Connect(b, c.Nodes[0].MQTT, mqtttest.Options{}).Publish(mqtttest.Message("fleet/7/alarm", "fire"))
	}
	for _, clients := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("sparse/clients=", clients), func(b *testing.B) {
			took := atOnceWithBystanders(b, c, clients, func(_ int, addr string) error {
				return visitFor(b, addr, mqtttest.Options{ID: mqtttest.Unique()}, rounds, "$replay/from=earliest/fleet/+/alarm")
			})
			b.ReportMetric(took.Seconds(), "all-served-s")
		})
		b.Run(fmt.Sprint("everything/clients=", clients), func(b *testing.B) { readStorm(b, c, clients, "$replay/from=earliest/fleet/#") })
	}
}

// readStorm has clients take all that a filter gives them. Once they are all subscribed, it runs for
// stormTime and until each has had something more. It fails if a client is dropped, or its read times out.
func readStorm(b *testing.B, c *testcluster.Cluster, clients int, filter string) {
	var (
		taken, before  = make([]atomic.Int64, clients), make([]int64, clients)
		joined         sync.WaitGroup
		round, elapsed time.Duration
		total          int64
		over           = make(chan struct{})
	)
	running, fail := context.WithCancel(b.Context())
	defer fail()
	joined.Add(clients)
	go func() {
		defer close(over)
		joined.Wait()
		began := time.Now()
		for i := range taken {
			before[i] = taken[i].Load()
		}
		for i := range taken {
			for taken[i].Load() == before[i] && wake.Sleep(running, 10*time.Millisecond) {
				continue
			}
		}
		round = time.Since(began)
		wake.Sleep(running, stormTime-round)
		for i := range taken {
			total += taken[i].Load() - before[i]
		}
		elapsed = time.Since(began)
	}()
	atOnceWithBystanders(b, c, clients, func(i int, addr string) error {
		client, err := join(b, addr, mqtttest.Options{ID: mqtttest.Unique()}, filter)
		for tries := 1; err != nil && tries < 10 && wake.Sleep(b.Context(), time.Second); tries++ { // A busy node turns some away.
			client, err = join(b, addr, mqtttest.Options{ID: mqtttest.Unique()}, filter)
		}
		if joined.Done(); err == nil {
			err = takeUntil(over, client, &taken[i])
		}
		if err != nil {
			fail()
		}
		return err
	})
	b.ReportMetric(float64(total)/elapsed.Seconds(), "deliveries/s")
	b.ReportMetric(round.Seconds(), "each-served-again-s")
}

// takeUntil acknowledges and counts deliveries, and closes the client once over is closed.
func takeUntil(over <-chan struct{}, client *mqtttest.Client, count *atomic.Int64) error {
	go func() {
		<-over
		client.Close()
	}()
	for {
		pk, err := client.Await(packets.Publish)
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		if count.Add(1); pk.FixedHeader.Qos > 0 {
			client.Ack(pk)
		}
	}
}

// BenchmarkOverloadGroup has the members of a shared group come all at once, and drain its backlog.
func BenchmarkOverloadGroup(b *testing.B) {
	const backlog = 300_000
	c := testcluster.Start(b, testcluster.Options{Nodes: 3})
	type crowd struct {
		order   string
		members int
	}
	crowds := []crowd{{"any", 20}, {"any", 200}, {"topic", 20}, {"topic", 200}}
	pattern := func(g crowd) string { return fmt.Sprint("$share/", g.order, g.members, "/fleet/#") }
	for i, g := range crowds {
		options := offlineDevice(i)
		options.Version = 5
		founder := mqtttest.Connect(b, c.Nodes[0].MQTT, options)
		var asked []packets.UserProperty
		if g.order == "topic" {
			asked = mqtttest.UserProperties("braid-order", "topic")
		}
		founder.SubscribeWith(asked, mqtttest.Filter(pattern(g)))
		founder.Disconnect()
	}
	logFleet(b, c, backlog, false)
	for _, g := range crowds {
		b.Run(fmt.Sprint("order=", g.order, "/members=", g.members), func(b *testing.B) {
			var taken atomic.Int64
			over := make(chan struct{})
			go func() {
				defer close(over)
				for taken.Load() < backlog && wake.Sleep(b.Context(), 10*time.Millisecond) {
					continue
				}
			}()
			took := atOnceWithBystanders(b, c, g.members, func(_ int, addr string) error {
				member, err := join(b, addr, mqtttest.Options{ID: mqtttest.Unique()}, pattern(g))
				if err != nil {
					return err
				}
				return takeUntil(over, member, &taken)
			})
			b.ReportMetric(backlog/took.Seconds(), "deliveries/s")
		})
	}
}

// BenchmarkOverloadBroadcast has one publisher send to a crowd as fast as the cluster acknowledges.
func BenchmarkOverloadBroadcast(b *testing.B) {
	for _, clients := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("clients=", clients), func(b *testing.B) {
			var (
				c       = testcluster.Start(b, testcluster.Options{Nodes: 3})
				taken   atomic.Int64
				crowd   errgroup.Group
				over    = make(chan struct{})
				message = mqtttest.Message("news", string(make([]byte, 64)))
			)
			_, err := atOnce(c, clients, func(_ int, addr string) error {
				client, err := join(b, addr, mqtttest.Options{ID: mqtttest.Unique()}, "news")
				if err == nil {
					crowd.Go(func() error { return takeUntil(over, client, &taken) })
				}
				return err
			})
			check(b, err)
			publisher := mqtttest.Connect(b, c.Nodes[0].MQTT, mqtttest.Options{})
			withBystanders(b, c, func() (err error) {
				began := time.Now()
				for err == nil && time.Since(began) < stormTime {
					err = publisher.Stream(64, 16, func(int) packets.Packet { return message })
				}
				b.ReportMetric(float64(taken.Load())/time.Since(began).Seconds(), "deliveries/s")
				return err
			})
			close(over)
			check(b, crowd.Wait())
		})
	}
}
