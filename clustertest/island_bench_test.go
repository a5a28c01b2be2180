package clustertest_test

import (
	"context"
	"flag"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

var backlog = flag.Int("backlog", 1_000_000, "how many messages the island takes in BenchmarkIslandDrain")

// BenchmarkIslandDrain has an island take -backlog messages of 256 bytes at QoS 1, on 1,000
// topics, and ship them at the heal, as they are or after kill -9 and a restart. It reports
//
//   - the island's resident memory at a tenth of the backlog, and at all of it,
//   - the time from the start of the process until it is ready,
//   - the drain rate, from the first entry that the leader applies to the last, and
//   - the rate and the longest pause meanwhile of a client of the majority. That has 16
//     messages in flight and waits for their delivery, since its PUBACKs need no quorum.
//
// Run it with -benchtime=1x.
func BenchmarkIslandDrain(b *testing.B) {
	b.Run("live", func(b *testing.B) { islandDrain(b, false) })
	b.Run("restarted", func(b *testing.B) { islandDrain(b, true) })
}

func islandDrain(b *testing.B, restart bool) {
	c, site, _ := startSite(b, following)
	cutOff(b, c, site)
	leader := c.Leader(site)
	b.ReportMetric(0, "ns/op")

	began := time.Now()
	fill(b, site, *backlog/10)
	b.ReportMetric(float64(site.Memory())/limits.MiB, "MiB-at-a-tenth")
	fill(b, site, *backlog-*backlog/10)
	b.ReportMetric(float64(site.Memory())/limits.MiB, "MiB-at-all")
	b.ReportMetric(float64(*backlog)/time.Since(began).Seconds(), "intake-msg/s")
	if restart {
		site.Kill()
		began = time.Now()
		site.Start()
		awaitIsland(b, site)
		b.ReportMetric(time.Since(began).Seconds(), "restart-s")
		b.ReportMetric(float64(site.Memory())/limits.MiB, "MiB-restarted")
	}

	office := mqtttest.Connect(b, c.Running(site, leader)[0].MQTT, mqtttest.Options{ID: "office"})
	office.Subscribe(mqtttest.Filter("office"))
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var (
		majority errgroup.Group
		echoes   []time.Time
	)
	majority.Go(func() (err error) {
		echoes, err = echo(ctx, office, "office")
		return err
	})
	before := applied(b, leader, site)
	c.Heal()
	first, last := awaitApplied(b, leader, site, before+1), awaitApplied(b, leader, site, before+ident.Seq(*backlog))
	stop()
	check(b, majority.Wait())
	b.ReportMetric(float64(*backlog)/last.Sub(first).Seconds(), "drain-msg/s")
	reportEchoes(b, echoes, first, last)

	awaitShipped(b, c.Nodes...)
	if got, want := status(b, leader).Position, ident.Position(*backlog+len(echoes)*echoWindow); got != want {
		b.Errorf("%d messages are logged, want %d", got, want)
	}
}

func fill(b *testing.B, n *testcluster.Node, count int) {
	const publishers, topicsEach = 10, 100
	payload := strings.Repeat("x", 256)
	var load errgroup.Group
	for p := range publishers {
		client := mqtttest.Connect(b, n.MQTT, mqtttest.Options{ID: "device" + strconv.Itoa(p)})
		load.Go(func() error {
			return client.Stream((count+p)/publishers, 256, func(i int) packets.Packet {
				return mqtttest.Message("site/"+strconv.Itoa(p*topicsEach+i%topicsEach), payload)
			})
		})
	}
	check(b, load.Wait())
}

// applied is how many entries of all the site's runs n has applied.
func applied(b *testing.B, n, site *testcluster.Node) (entries ident.Seq) {
	for _, o := range get[api.Origins](b, n, "/v1/origins").Origins {
		if o.Node == site.Name {
			entries += o.Applied
		}
	}
	return entries
}

// awaitApplied looks more often than eventually.Check does, since it returns the time.
func awaitApplied(b *testing.B, n, site *testcluster.Node, entries ident.Seq) time.Time {
	for deadline := time.Now().Add(eventually.Timeout); applied(b, n, site) < entries; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("%s has applied %d of %d entries", n.Name, applied(b, n, site), entries)
		}
	}
	return time.Now()
}

const echoWindow = 16

// echo publishes to a topic that the client subscribes to, and returns when each window came back.
func echo(ctx context.Context, client *mqtttest.Client, topic string) (times []time.Time, _ error) {
	message := mqtttest.Message(topic, strings.Repeat("x", 256))
	for ctx.Err() == nil {
		if err := client.Stream(echoWindow, echoWindow, func(int) packets.Packet { return message }); err != nil {
			return nil, err
		}
		for range echoWindow {
			pk, err := client.Await(packets.Publish)
			if err != nil {
				return nil, err
			}
			client.Ack(pk)
		}
		times = append(times, time.Now())
	}
	return times, nil
}

// reportEchoes counts every pause from the heal on, and the rate between from and to.
func reportEchoes(b *testing.B, echoes []time.Time, from, to time.Time) {
	var (
		windows int
		pause   time.Duration
	)
	for i, at := range echoes {
		if at.After(from) && at.Before(to) {
			windows++
		}
		pause = max(pause, at.Sub(echoes[max(i-1, 0)]))
	}
	b.ReportMetric(float64(windows*echoWindow)/to.Sub(from).Seconds(), "majority-msg/s")
	b.ReportMetric(pause.Seconds()*1000, "majority-pause-ms")
}
