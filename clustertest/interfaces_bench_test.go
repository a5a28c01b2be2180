package clustertest_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
	"github.com/braidmq/braidmq/node"
)

var (
	interfacesBinary = flag.String("interfaces.binary", "", "time this `program` in BenchmarkInterfaces, and not a build of this source tree")
	interfacesKeep   = flag.String("interfaces.keep", "", "keep the data of BenchmarkInterfaces in this `directory`, so that later runs need not make it")
)

// BenchmarkInterfaces times the HTTP API and the commands on one node that has 100 devices, and then 100,000. Each line
// has the time for one request, walk or command, and the CPU time that the node has spent on it.
func BenchmarkInterfaces(b *testing.B) {
	for _, devices := range []int{100, 100_000} {
		b.Run(strconv.Itoa(devices), func(b *testing.B) {
			f := startFilled(b, devices)
			b.Run("walk", f.walks)
			b.Run("stream", f.streams)
			b.Run("read", f.reads)
			b.Run("command", f.commands)
			b.Run("data", f.dataCommands)
			b.Run("write", f.writes)
			b.Run("backend", f.backendSession)
			b.Run("life", f.life)
		})
	}
}

// filledNode is a node on which each device has a session, a retained value, a reading, and a line in the topic "events". It
// also has a shared group for every 100 devices, and a retained image of 1 MiB for every 400.
type filledNode struct {
	*testcluster.Cluster
	node    *testcluster.Node
	devices int
	// backup is a file with all of that.
	backup string
}

const (
	devicesPerGroup = 100
	devicesPerImage = 400
	fleetGroup      = "$share/group-0/site/#"
)

var largePayload = strings.Repeat("x", limits.MiB)

// startFilled always starts from a backup, so that a run on kept data measures the same as any other.
func startFilled(b *testing.B, devices int) filledNode {
	options := testcluster.Options{Nodes: 1, Binary: *interfacesBinary}
	backup := filepath.Join(cmp.Or(*interfacesKeep, b.TempDir()), fmt.Sprint("fleet-", devices, ".tar"))
	if _, err := os.Stat(backup); err != nil {
		c := testcluster.Start(b, options)
		f := filledNode{c, c.Nodes[0], devices, backup}
		f.fill(b)
		check(b, f.run(b, nil, nil, "backup", backup, "--http", f.node.HTTP))
		f.node.Kill()
		f.node.Wipe()
	}
	c := testcluster.New(b, options)
	f := filledNode{c, c.Nodes[0], devices, backup}
	check(b, f.run(b, nil, nil, "restore", backup, "--data", f.node.DataDir()))
	timeToReady(b, f.node)
	return f
}

func (f filledNode) fill(b *testing.B) {
	leaveSessions(b, f.Cluster, 0, f.devices)
	for group := range f.devices / devicesPerGroup {
		worker := mqtttest.Connect(b, f.node.MQTT, mqtttest.Options{ID: fmt.Sprint("worker-", group), Persistent: true})
		worker.Subscribe(mqtttest.Filter(fmt.Sprint("$share/group-", group, "/site/#")))
		worker.Disconnect()
	}
	spreadLoad{publishers: 1, window: 512, messages: 4 * f.devices, message: func(_, n int) packets.Packet {
		switch device := n / 4; {
		case n%4 == 0:
			return mqtttest.Retained("fleet/"+deviceName(device), smallPayload)
		case n%4 == 1:
			return mqtttest.Message("site/"+deviceName(device)+"/reading", smallPayload)
		case n%4 == 2:
			return mqtttest.Message("events", smallPayload)
		case device%devicesPerImage == 0:
			return mqtttest.Retained(fmt.Sprint("image/", device/devicesPerImage), largePayload)
		default:
			return mqtttest.Message(commandTopic(device), smallPayload)
		}
	}}.run(b, f.Cluster)
}

func (f filledNode) images() int { return (f.devices-1)/devicesPerImage + 1 }

// measure reports on work, which returns how many operations it has done.
func (f filledNode) measure(b *testing.B, name string, work func() (operations int, _ error)) {
	b.Run(name, func(b *testing.B) {
		began, cpu := time.Now(), f.CPU()
		operations, err := work()
		took := time.Since(began)
		check(b, err)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(inMillis(took)/float64(operations), "ms")
		b.ReportMetric(inMillis(f.CPU()-cpu)/float64(operations), "node-cpu-ms")
	})
}

func (f filledNode) measureOnce(b *testing.B, name string, work func() error) {
	f.measure(b, name, func() (int, error) { return 1, work() })
}

// walks has one client go through all the pages of each list.
func (f filledNode) walks(b *testing.B) {
	walk := func(name, route, item string, items int) {
		f.measureOnce(b, name, func() error {
			caller, listed := newHTTPCaller(f.node), 0
			defer caller.client.CloseIdleConnections()
			for next, more := "", true; more; {
				var page bytes.Buffer
				if err := caller.send(b.Context(), route+url.QueryEscape(next), "", &page); err != nil {
					return err
				}
				// Decoding the page would take longer than the node does to make it.
				listed += bytes.Count(page.Bytes(), []byte(`{"`+item+`":`))
				_, rest, found := bytes.Cut(page.Bytes(), []byte(`],"next":"`))
				name, _, _ := bytes.Cut(rest, []byte(`"`))
				next, more = string(name), found
			}
			return errorUnless(listed == items, fmt.Sprint(listed, " are listed, want ", items))
		})
	}
	groups := f.devices / devicesPerGroup
	walk("values", "/v1/topics?prefix=fleet/&after=", "name", f.devices)
	walk("branches", "/v1/topics?prefix=site/&after=", "name", f.devices)
	walk("images", "/v1/topics?prefix=image/&after=", "name", f.images())
	walk("sessions", "/v1/sessions?after=", "client", f.devices+groups)
	walk("connected", "/v1/sessions?state=connected&after=", "client", 0)
	walk("groups", "/v1/groups?after=", "group", groups)
	walk("history", "/v1/history?topic=events&from=", "payload", f.devices)
}

// streams has one client replay each filter, and then a thousand clients share a replay and live messages.
func (f filledNode) streams(b *testing.B) {
	replay := func(name, query string, events int) {
		f.measureOnce(b, name, func() error {
			errAllEvents := errors.New("all the events have come")
			err := newHTTPCaller(f.node).send(b.Context(), "/v1/stream?"+query, "", &eventCounter{counted: func(got int) error {
				if got >= events {
					return errAllEvents
				}
				return nil
			}})
			if errors.Is(err, errAllEvents) {
				return nil
			}
			return cmp.Or(err, io.ErrUnexpectedEOF)
		})
	}
	replay("topic", "filter=events&from=earliest", f.devices)
	replay("wildcard", "filter=site/%2B/reading&from=earliest", f.devices)
	replay("newest", "filter=site/%2B/reading&last=1", f.devices)
	replay("images", "filter=image/%23&from=earliest", f.images())

	f.measureOnce(b, "crowd-replay", func() error {
		return followStreams(b, f.node, func(int) string { return "filter=events&last=100" }, 100, func() error { return nil })
	})
	b.Run("crowd-live", f.liveStreams)
}

// liveStreams times one message after another, from its publish until each of a thousand streams has it.
func (f filledNode) liveStreams(b *testing.B) {
	const messages = 10
	patiently, cancel := context.WithTimeout(b.Context(), eventually.Timeout)
	streams, ctx := errgroup.WithContext(patiently)
	defer func() { _ = streams.Wait() }() // A stream that fails ends ctx, with its error as the cause.
	defer cancel()
	// A stream reports once for its first keep-alive, and then once for each event.
	reports := make(chan struct{}, httpClients*(messages+1))
	for range httpClients {
		streams.Go(func() error {
			reported := 0
			return newHTTPCaller(f.node).send(ctx, "/v1/stream?filter=news/%23", "", &eventCounter{counted: func(events int) error {
				for ; reported <= events; reported++ {
					reports <- struct{}{}
				}
				return nil
			}})
		})
	}
	awaitAll := func() error {
		for range httpClients {
			if !wake.Await(ctx, reports) {
				return context.Cause(ctx)
			}
		}
		return nil
	}
	check(b, awaitAll())
	publisher := newHTTPCaller(f.node)
	f.measure(b, "each", func() (_ int, err error) {
		for i := 0; i < messages && err == nil; i++ {
			if err = publisher.send(ctx, "POST /v1/publish?topic=news/today", smallPayload, io.Discard); err == nil {
				err = awaitAll()
			}
		}
		return messages, err
	})
}

// eventCounter counts a stream's events by the one brace that ends the data of each.
type eventCounter struct {
	events int
	// counted is called after each write, and ends the stream if it fails.
	counted func(events int) error
}

func (c *eventCounter) Write(p []byte) (int, error) {
	c.events += bytes.Count(p, []byte("}"))
	return len(p), c.counted(c.events)
}

// send copies the answer to a route, which may start with a method and then a header such as If-Match:*, each with a space.
func (c httpCaller) send(ctx context.Context, route, body string, answer io.Writer) error {
	words := strings.Fields(route)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.node.URL(words[len(words)-1]), strings.NewReader(body))
	if err != nil {
		return err
	}
	for _, word := range words[:len(words)-1] {
		if name, value, isHeader := strings.Cut(word, ":"); isHeader {
			request.Header.Set(name, value)
		} else {
			request.Method = word
		}
	}
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s has status %d", route, response.StatusCode)
	}
	_, err = io.Copy(answer, response.Body)
	return err
}

// requests has one client repeat a request for a moment, and then a crowd of them. Each ID in route becomes a device's name.
func (f filledNode) requests(b *testing.B, name, route, body string, crowd int) {
	for _, clients := range []int{1, crowd} {
		callers := make([]httpCaller, clients)
		together := func(work func(httpCaller) error) error {
			var all errgroup.Group
			for _, caller := range callers {
				all.Go(func() error { return work(caller) })
			}
			return all.Wait()
		}
		b.Run(fmt.Sprint(name, "/", clients), func(b *testing.B) {
			for i := range callers {
				callers[i] = newHTTPCaller(f.node)
				defer callers[i].client.CloseIdleConnections()
			}
			check(b, together(func(c httpCaller) error { return c.send(b.Context(), "/healthz", "", io.Discard) }))
			f.measure(b, "each", func() (int, error) {
				var sent atomic.Int64
				end := time.Now().Add(150 * time.Millisecond)
				err := together(func(c httpCaller) (err error) {
					for more := true; more; more = err == nil && time.Now().Before(end) {
						device := deviceName(int(sent.Add(1)) * 7919 % f.devices)
						err = c.send(b.Context(), strings.ReplaceAll(route, "ID", device), body, io.Discard)
					}
					return err
				})
				return int(sent.Load()), err
			})
		})
	}
}

// smallCrowd is for requests that are large, or that go one at a time.
const smallCrowd = 50

func (f filledNode) reads(b *testing.B) {
	f.requests(b, "health", "/healthz", "", httpClients)
	f.requests(b, "status", "/v1/status", "", httpClients)
	f.requests(b, "metrics", "/metrics", "", smallCrowd)
	f.requests(b, "members", "/v1/members", "", httpClients)
	f.requests(b, "origins", "/v1/origins", "", httpClients)
	f.requests(b, "digest", "/v1/digest", "", smallCrowd)
	f.requests(b, "record", "/v1/record?topic=fleet/ID", "", httpClients)
	f.requests(b, "stale-record", "/v1/record?topic=fleet/ID&stale=true", "", httpClients)
	f.requests(b, "image", "/v1/record?topic=image/0", "", smallCrowd)
	f.requests(b, "newest", "/v1/history?topic=events&last=10", "", httpClients)
	f.requests(b, "topic", "/v1/topics?prefix=site/ID/", "", httpClients)
	f.requests(b, "session", "/v1/session?client=ID", "", httpClients)
	f.requests(b, "group", "/v1/group?group="+url.QueryEscape(fleetGroup), "", smallCrowd)
}

func (f filledNode) writes(b *testing.B) {
	f.requests(b, "publish", "POST /v1/publish?topic=site/ID/reading", smallPayload, httpClients)
	f.requests(b, "publish-image", "POST /v1/publish?topic=site/ID/image", largePayload, smallCrowd)
	f.requests(b, "put", "PUT /v1/record?topic=config/ID", `{"interval":30}`, httpClients)
	f.requests(b, "put-if", "PUT If-Match:* /v1/record?topic=fleet/ID", smallPayload, httpClients)
	f.requests(b, "put-one-topic", "PUT /v1/record?topic=config", smallPayload, smallCrowd)
	f.requests(b, "patch", "PATCH /v1/record?topic=config/ID", `{"debug":true}`, httpClients)
	f.requests(b, "delete", "DELETE /v1/record?topic=config/ID", "", httpClients)
}

// run runs a command of the node's program. An output that is not a file is a pipe.
func (f filledNode) run(b *testing.B, in io.Reader, out io.Writer, args ...string) error {
	var said strings.Builder
	cmd := exec.CommandContext(b.Context(), f.node.Binary, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, &said
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("braidmq %q: %w: %s", args, err, &said)
	}
	return nil
}

func (f filledNode) commands(b *testing.B) {
	command := func(name, in string, args ...string) {
		f.measureOnce(b, name, func() error { return f.run(b, strings.NewReader(in), io.Discard, args...) })
	}
	overHTTP := func(name string, args ...string) { command(name, "", append(args, "--http", f.node.HTTP)...) }
	overMQTT := func(name, in string, args ...string) { command(name, in, append(args, "--mqtt", f.node.MQTT)...) }
	command("version", "", "version")
	overHTTP("status", "status")
	overHTTP("origin-list", "origin", "list")
	overHTTP("session-show", "session", "show", deviceName(0))
	overHTTP("session-list", "session", "list")
	overHTTP("session-list-json", "session", "list", "--json")
	overHTTP("backup-to-pipe", "backup", "-")

	count, dir := strconv.Itoa(f.devices), b.TempDir()
	overMQTT("sub", "", "sub", "events", "--from", "earliest", "--count", count)
	overMQTT("sub-json", "", "sub", "events", "--from", "earliest", "--count", count, "--json")
	overMQTT("sub-token-file", "", "sub", "events", "--from", "earliest", "--count", count, "--token-file", filepath.Join(dir, "token"))
	overMQTT("sub-session", "", "sub", "events", "--from", "earliest", "--count", count, "--session", "printer")
	overMQTT("sub-retained", "", "sub", "fleet/#", "--count", count)
	images := strconv.Itoa(f.images())
	overMQTT("sub-images", "", "sub", "image/#", "--count", images)
	overMQTT("sub-images-json", "", "sub", "image/#", "--count", images, "--json")
	overMQTT("pub-one", "", "pub", "lines", "one")
	overMQTT("pub-lines", strings.Repeat(smallPayload+"\n", f.devices), "pub", "lines")
	overMQTT("pub-file", largePayload, "pub", "file", "--file", "-")
}

func (f filledNode) dataCommands(b *testing.B) {
	dir := b.TempDir()
	data := filepath.Join(dir, "data")
	f.measureOnce(b, "backup", func() error {
		return f.run(b, nil, nil, "backup", filepath.Join(dir, "backup.tar"), "--http", f.node.HTTP)
	})
	f.measureOnce(b, "restore", func() error { return f.run(b, nil, nil, "restore", f.backup, "--data", data) })
	f.measureOnce(b, "recover", func() error {
		// The command checks all the data, and then finds that a cluster of one needs no recovery.
		if err := f.run(b, nil, nil, "recover", "--data", data); err == nil || !strings.Contains(err.Error(), "needs no recovery") {
			return cmp.Or(err, errors.New("a cluster of one was recovered"))
		}
		return nil
	})
	f.measureOnce(b, "embedded-start-and-stop", func() error {
		const anyPort = "127.0.0.1:0"
		embedded, err := node.Start(b.Context(), node.Config{DataDir: data, MQTT: anyPort, HTTP: anyPort, Cluster: anyPort, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			return err
		}
		return errors.Join(embedded.WaitReady(b.Context()), embedded.Close())
	})
}

// backendSession shows a session that has a subscription for each device, and is owed a message from each.
func (f filledNode) backendSession(b *testing.B) {
	backend := mqtttest.Connect(b, f.node.MQTT, mqtttest.Options{ID: "backend", Persistent: true})
	filters := make([]packets.Subscription, f.devices)
	for device := range filters {
		filters[device] = mqtttest.Filter("alarm/" + deviceName(device))
	}
	for some := range slices.Chunk(filters, limits.Filters) {
		backend.Subscribe(some...)
	}
	backend.Disconnect()
	spreadLoad{publishers: 1, window: 512, messages: f.devices, message: func(_, device int) packets.Packet {
		return mqtttest.Message(filters[device].Filter, smallPayload)
	}}.run(b, f.Cluster)
	f.measureOnce(b, "session-show", func() error { return f.run(b, nil, io.Discard, "session", "show", "backend", "--http", f.node.HTTP) })
}

// life times a stop, a start after it and after a crash, and a new node's join by snapshot.
func (f filledNode) life(b *testing.B) {
	times, began := figures{}, time.Now()
	f.node.Stop()
	times.add("stop-ms", inMillis(time.Since(began)))
	times.add("start-ms", inMillis(timeToReady(b, f.node)))
	check(b, f.run(b, strings.NewReader(strings.Repeat(smallPayload+"\n", f.devices)), nil, "pub", "lines", "--mqtt", f.node.MQTT))
	f.node.Kill()
	times.add("after-kill-ms", inMillis(timeToReady(b, f.node)))
	times.add("join-ms", inMillis(timeToReady(b, f.Add("new"))))
	times.report(b, "node")
}
