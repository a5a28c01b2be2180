package clustertest_test

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// A bystander is what an unrelated client sees while a load runs. On each node, a QoS 1 pair passes a
// message at a steady rate, and a visitor keeps connecting to fetch one retained value. They run in
// a process of their own, so that they do not wait behind the goroutines that make the load.
const (
	bystanderEvery = 10 * time.Millisecond
	visitEvery     = 100 * time.Millisecond
	// bystanderName is the user, and the password too.
	bystanderName = "bystander"
)

var bystanderNodes = flag.String("bystander.nodes", "", "be the bystander of these MQTT addresses until standard input ends; the overload benchmarks set this")

// bystanderReport has the times of one node's bystander.
type bystanderReport struct {
	// Messages are from the send until the delivery, and Visits from the dial until the value.
	Messages, Visits []time.Duration
	// Refused counts the visits that failed.
	Refused int
}

// withBystanders runs load while the bystanders run, and reports the worst node's figures. It fails if there is an
// election, or if a pair is dropped or misses a message.
func withBystanders(b *testing.B, c *testcluster.Cluster, load func() error) {
	b.Helper()
	term, nodes := status(b, c.Leader()).Term, c.Running()
	stop := startBystanders(b, nodes)
	memory, _ := memoryPeaks(b, c, load)
	var p50, p99, longest, visit time.Duration
	refused := 0
	for _, r := range stop() {
		slices.Sort(r.Messages)
		n := len(r.Messages)
		p50, p99, longest = max(p50, r.Messages[n/2]), max(p99, r.Messages[n*99/100]), max(longest, r.Messages[n-1])
		visit, refused = max(visit, slices.Max(append(r.Visits, 0))), refused+r.Refused
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(inMillis(p50), "bystander-p50-ms")
	b.ReportMetric(inMillis(p99), "bystander-p99-ms")
	b.ReportMetric(inMillis(longest), "bystander-max-ms")
	b.ReportMetric(inMillis(visit), "visitor-max-ms")
	b.ReportMetric(float64(refused), "visitors-refused")
	b.ReportMetric(float64(memory)/limits.MiB, "resident-MiB")
	if now := status(b, c.Leader()).Term; now != term {
		b.Errorf("the load caused an election: the term went from %d to %d", term, now)
	}
}

// startBystanders returns once they are connected.
func startBystanders(b *testing.B, nodes []*testcluster.Node) (stop func() []bystanderReport) {
	var addrs []string
	for _, n := range nodes {
		addrs = append(addrs, n.MQTT)
	}
	process := exec.CommandContext(b.Context(), os.Args[0],
		"-test.run=^$", "-test.bench=^BenchmarkBystander$", "-test.benchtime=1x", "-bystander.nodes="+strings.Join(addrs, ","))
	var failures strings.Builder
	process.Stdout = &failures
	input, err := process.StdinPipe()
	check(b, err)
	output, err := process.StderrPipe()
	check(b, err)
	check(b, process.Start())
	lines := bufio.NewReader(output)
	if _, err := lines.ReadString('\n'); err != nil {
		b.Fatalf("the bystanders did not start: %v\n%s", process.Wait(), &failures)
	}
	return func() (reports []bystanderReport) {
		check(b, input.Close())
		err := json.NewDecoder(lines).Decode(&reports)
		if process.Wait() != nil || err != nil {
			b.Fatalf("a bystander failed:\n%s", &failures)
		}
		return reports
	}
}

// BenchmarkBystander measures an idle cluster. With -bystander.nodes it is the bystanders' process.
func BenchmarkBystander(b *testing.B) {
	if *bystanderNodes == "" {
		withBystanders(b, testcluster.Start(b, testcluster.Options{Nodes: 3}), func() error {
			wake.Sleep(b.Context(), 5*time.Second)
			return nil
		})
		return
	}
	addrs := strings.Split(*bystanderNodes, ",")
	reports := make([]bystanderReport, len(addrs))
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var (
		jobs []func() error
		work errgroup.Group
	)
	for i, addr := range addrs {
		jobs = append(jobs, connectBystander(ctx, b, addr, &reports[i])...)
	}
	for _, job := range jobs {
		work.Go(job)
	}
	fmt.Fprintln(os.Stderr, "connected")
	_, err := io.Copy(io.Discard, os.Stdin)
	check(b, err)
	stop()
	check(b, work.Wait())
	check(b, json.NewEncoder(os.Stderr).Encode(reports))
}

func bystanderOptions(id string) mqtttest.Options {
	return mqtttest.Options{ID: id, Username: bystanderName, Password: bystanderName}
}

// connectBystander connects one node's pair, and returns the jobs that fill the report until ctx ends.
func connectBystander(ctx context.Context, b *testing.B, addr string, report *bystanderReport) []func() error {
	topic := "bystander/" + mqtttest.Unique()
	receiver := mqtttest.Connect(b, addr, bystanderOptions(topic+"/receiver"))
	receiver.Subscribe(mqtttest.Filter(topic))
	socket := mqtttest.Dial(b, "mqtt", addr, nil)
	sender := mqtttest.NewClient(b, socket, 0)
	sender.Queue(mqtttest.ConnectPacket(bystanderOptions(topic + "/sender")))
	sender.Expect(packets.Connack)
	sender.Publish(mqtttest.Retained(topic+"/value", "value"))
	check(b, socket.SetReadDeadline(time.Time{}))
	go func() { _, _ = io.Copy(io.Discard, socket) }() // The PUBACKs end when the socket is closed.

	send := func() error {
		began := time.Now()
		for n, more := 0, true; more; n++ {
			more = wake.Sleep(ctx, time.Until(began.Add(time.Duration(n)*bystanderEvery)))
			sender.QueueWithID(mqtttest.Message(topic, fmt.Sprint(n, time.Now().UnixNano(), more)))
			if err := sender.Flush(); err != nil {
				return err
			}
		}
		return nil
	}
	receive := func() error {
		for more := true; more; {
			var n, sent int64
			pk, err := receiver.Await(packets.Publish)
			if err != nil {
				return err
			}
			if _, err := fmt.Sscan(string(pk.Payload), &n, &sent, &more); err != nil || n != int64(len(report.Messages)) {
				return fmt.Errorf("message %d arrived as %q", len(report.Messages), pk.Payload)
			}
			report.Messages = append(report.Messages, time.Since(time.Unix(0, sent)))
			receiver.Ack(pk)
		}
		return nil
	}
	visits := func() error {
		for n := 0; wake.Sleep(ctx, visitEvery); n++ {
			if dialled := time.Now(); visit(b, addr, topic+"/"+strconv.Itoa(n), topic+"/value") == nil {
				report.Visits = append(report.Visits, time.Since(dialled))
			} else {
				report.Refused++
			}
		}
		return nil
	}
	return []func() error{send, receive, visits}
}

func visit(b *testing.B, addr, id, topic string) error {
	visitor, err := join(b, addr, bystanderOptions(id), topic)
	if err != nil {
		return err
	}
	defer visitor.Close()
	_, err = visitor.Await(packets.Publish)
	return err
}

// join connects and subscribes at QoS 1, on any goroutine.
func join(b *testing.B, addr string, options mqtttest.Options, filters ...string) (*mqtttest.Client, error) {
	socket, err := new(net.Dialer).DialContext(b.Context(), "tcp", addr)
	if err != nil {
		return nil, err
	}
	client := mqtttest.NewClient(b, socket, options.Version)
	client.Queue(mqtttest.ConnectPacket(options))
	if client.Connack, err = client.Await(packets.Connack); err == nil && client.Connack.ReasonCode != 0 {
		err = fmt.Errorf("%s was refused with code %#x", options.ID, client.Connack.ReasonCode)
	}
	if err == nil && len(filters) > 0 {
		var subscriptions []packets.Subscription
		for _, filter := range filters {
			subscriptions = append(subscriptions, mqtttest.Filter(filter))
		}
		client.QueueWithID(mqtttest.SubscribePacket(subscriptions...))
		_, err = client.Await(packets.Suback)
	}
	if err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}
