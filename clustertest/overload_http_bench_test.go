package clustertest_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const (
	httpClients  = 1000
	httpFloodFor = 2 * time.Second
	// httpTopics is the usual number of retained values, and of messages in one topic's history.
	httpTopics = 10_000
	httpGroup  = "/v1/group?group=$share/workers/fleet/%23"
)

// httpFixture is a cluster with something to read. All requests go to its leader.
type httpFixture struct {
	*testcluster.Cluster
	node  *testcluster.Node
	times int
}

// atBothHTTPSizes fills a cluster to the usual size and runs loads, and then to ten times that.
func atBothHTTPSizes(b *testing.B, loads func(*testing.B, httpFixture)) {
	for _, times := range []int{1, 10} {
		b.Run(fmt.Sprint(times, "x"), func(b *testing.B) {
			c := testcluster.Start(b, testcluster.Options{Nodes: 3})
			away := mqtttest.Connect(b, c.Leader().MQTT, mqtttest.Options{ID: "away", Persistent: true})
			away.Subscribe(mqtttest.Filter("fleet/#"), mqtttest.Filter("$share/workers/fleet/#"))
			away.Publish(mqtttest.Retained("large", strings.Repeat("x", times*100*limits.KiB)))
			away.Disconnect()
			leaveSessions(b, c, 0, times*httpTopics/20)
			payload := strings.Repeat("x", 100)
			spreadLoad{publishers: 6, window: 256, messages: 2 * times * httpTopics, message: func(_, n int) packets.Packet {
				if n%2 == 0 {
					return mqtttest.Message("busy", payload)
				}
				return mqtttest.Retained(fmt.Sprint("fleet/", n/2), payload)
			}}.run(b, c)
			loads(b, httpFixture{c, c.Leader(), times})
		})
	}
}

// httpCaller has a connection of its own.
type httpCaller struct {
	client *http.Client
	node   *testcluster.Node
}

func newHTTPCaller(n *testcluster.Node) httpCaller {
	return httpCaller{&http.Client{Transport: new(http.Transport)}, n}
}

// ask reads an answer to its end. A route may start with a method and a space.
func (c httpCaller) ask(ctx context.Context, route string) (status int, _ error) {
	method, path, found := strings.Cut(route, " ")
	if !found {
		method, path = http.MethodGet, route
	}
	request, err := http.NewRequestWithContext(ctx, method, c.node.URL(path), nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", "Bearer a-token-that-no-node-has")
	response, err := c.client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode, err
}

// httpFlood is clients that each ask for some routes again and again.
type httpFlood struct {
	clients int
	routes  []string
	pause   time.Duration
	// refusal is a status that is expected beside 200 and 503.
	refusal int
}

// run also reports how long a monitor has waited for /healthz, /metrics or the status.
func (f httpFlood) run(b *testing.B, n *testcluster.Node) error {
	ctx, cancel := context.WithTimeout(b.Context(), httpFloodFor)
	defer cancel()
	var (
		work            errgroup.Group
		served, refused atomic.Int64
		monitor         pauseMeter
	)
	repeat := func(routes []string, pause time.Duration, answered func(status int) bool) {
		work.Go(func() error {
			caller := newHTTPCaller(n)
			defer caller.client.CloseIdleConnections()
			for more := true; more; more = wake.Sleep(ctx, pause) {
				for _, route := range routes {
					if status, err := caller.ask(ctx, route); ctx.Err() == nil && (err != nil || !answered(status)) {
						return errors.Join(fmt.Errorf("%s has status %d", route, status), err)
					}
				}
			}
			return nil
		})
	}
	monitor.note()
	repeat([]string{"/healthz", "/metrics", "/v1/status"}, 10*time.Millisecond, func(status int) bool {
		monitor.note()
		return status == http.StatusOK || status == f.refusal
	})
	for range f.clients {
		repeat(f.routes, f.pause, func(status int) bool {
			if status == http.StatusOK {
				served.Add(1)
				return true
			}
			refused.Add(1)
			return status == http.StatusServiceUnavailable || status == f.refusal
		})
	}
	<-ctx.Done()
	monitor.note()
	err := work.Wait()
	b.ReportMetric(float64(served.Load())/httpFloodFor.Seconds(), "served/s")
	b.ReportMetric(float64(refused.Load())/httpFloodFor.Seconds(), "refused/s")
	b.ReportMetric(inMillis(monitor.longest), "monitor-max-ms")
	return err
}

func (s httpFixture) flood(b *testing.B, name string, f httpFlood) {
	b.Run(name, func(b *testing.B) { withBystanders(b, s.Cluster, func() error { return f.run(b, s.node) }) })
}

func (s httpFixture) floodRoute(b *testing.B, name, route string) {
	s.flood(b, name, httpFlood{clients: httpClients, routes: []string{route}})
}

// BenchmarkOverloadHTTPLists has a thousand clients ask for full pages of lists, and then one go through all topics.
func BenchmarkOverloadHTTPLists(b *testing.B) {
	atBothHTTPSizes(b, func(b *testing.B, s httpFixture) {
		s.floodRoute(b, "topics", "/v1/topics?prefix=fleet/")
		s.floodRoute(b, "sessions", "/v1/sessions")
		s.floodRoute(b, "session", "/v1/session?client=away")
		s.floodRoute(b, "group", httpGroup)
		b.Run("every-topic", func(b *testing.B) {
			listed := 0
			for page := (api.Topics{}); listed == 0 || page.Next != ""; listed += len(page.Topics) {
				page = get[api.Topics](b, s.node, "/v1/topics?prefix=fleet/&after="+page.Next)
			}
			check(b, errorUnless(listed == s.times*httpTopics, fmt.Sprint(listed, " topics are listed")))
		})
	})
}

// BenchmarkOverloadHTTPMessages has a thousand clients read a history, a small value, and one of 100 KiB or 1 MB.
func BenchmarkOverloadHTTPMessages(b *testing.B) {
	atBothHTTPSizes(b, func(b *testing.B, s httpFixture) {
		s.floodRoute(b, "history", "/v1/history?topic=busy")
		s.floodRoute(b, "newest", fmt.Sprint("/v1/history?topic=busy&last=", s.times*httpTopics/2))
		s.floodRoute(b, "record", "/v1/record?topic=fleet/7")
		s.floodRoute(b, "large-record", "/v1/record?topic=large")
	})
}

// BenchmarkOverloadHTTPReports has a thousand clients ask for each report, and then leaves the dashboard open in 10 or 100 tabs.
func BenchmarkOverloadHTTPReports(b *testing.B) {
	atBothHTTPSizes(b, func(b *testing.B, s httpFixture) {
		s.floodRoute(b, "status", "/v1/status")
		s.floodRoute(b, "metrics", "/metrics")
		s.floodRoute(b, "members", "/v1/members")
		// Each tab polls what all the views do together.
		s.flood(b, "dashboard", httpFlood{clients: 10 * s.times, pause: time.Second, routes: []string{
			"/v1/status", "/metrics", "/v1/members", "/v1/origins", "/v1/topics?prefix=fleet/&limit=100&stale=true",
			"/v1/history?topic=busy&last=200&stale=true", "/v1/sessions?limit=100&stale=true", "/v1/session?client=away&stale=true",
			"/v1/groups?limit=100&stale=true", httpGroup + "&stale=true",
		}})
	})
}

// BenchmarkOverloadHTTPJobs has a thousand clients ask for each long job.
func BenchmarkOverloadHTTPJobs(b *testing.B) {
	atBothHTTPSizes(b, func(b *testing.B, s httpFixture) {
		s.floodRoute(b, "digest", "/v1/digest")
		s.flood(b, "backup", httpFlood{clients: httpClients, routes: []string{"/v1/backup"}, refusal: http.StatusConflict})
		s.floodRoute(b, "stacks", "/debug/pprof/goroutine?debug=2")
		s.floodRoute(b, "reload", "POST /v1/reload")
		b.Run("one-backup", func(b *testing.B) {
			_, file := fetch(b, s.Running(s.node)[0], "/v1/backup")
			b.SetBytes(int64(len(file)))
		})
	})
}

// BenchmarkOverloadHTTPWrongTokens has a thousand clients ask a node for a reload with a wrong token.
func BenchmarkOverloadHTTPWrongTokens(b *testing.B) {
	const token = "the-admin-token-of-the-benchmark"
	file := filepath.Join(b.TempDir(), "admin.token")
	check(b, os.WriteFile(file, []byte(token), 0o600))
	c := testcluster.Start(b, testcluster.Options{Nodes: 3})
	n := c.Add("guarded")
	n.Start("--admin-token-file", file)
	eventually.Check(b, func() error {
		_, err := api.Get[struct{}](b.Context(), n.URL("/readyz"))
		return err
	})
	// This does without withBystanders, which would ask that node for its status without a token.
	term, stop := status(b, c.Nodes[0]).Term, startBystanders(b, c.Nodes)
	check(b, httpFlood{clients: httpClients, routes: []string{"POST /v1/reload"}, refusal: http.StatusUnauthorized}.run(b, n))
	var longest time.Duration
	for _, report := range stop() {
		longest = max(longest, slices.Max(report.Messages))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(inMillis(longest), "bystander-max-ms")
	check(b, errorUnless(status(b, c.Nodes[0]).Term == term, "the load caused an election"))
}

// BenchmarkOverloadHTTPStreams has a thousand streams, each of which must get just its own messages.
// The sparse ones have wildcard filters that match a few of the 10,000 or 100,000 messages that pass.
func BenchmarkOverloadHTTPStreams(b *testing.B) {
	atBothHTTPSizes(b, func(b *testing.B, s httpFixture) {
		publish := func(messages int, topic func(n int) string) error {
			publisher, err := join(b, s.node.MQTT, mqtttest.Options{ID: "streamed"})
			if err != nil {
				return err
			}
			return publisher.Stream(messages, 64, func(n int) packets.Packet { return mqtttest.Message(topic(n), "x") })
		}
		streams := func(name string, query func(stream int) string, events int, meanwhile func() error) {
			b.Run(name, func(b *testing.B) {
				withBystanders(b, s.Cluster, func() error { return followStreams(b, s.node, query, events, meanwhile) })
			})
		}
		streams("live", func(int) string { return "filter=all/%23" }, 100*s.times, func() error {
			return publish(100*s.times, func(int) string { return "all/news" })
		})
		sparse := func(stream int) string { return fmt.Sprint("filter=%2B/", stream, "/alarm") }
		streams("live-sparse", sparse, 2, func() error {
			every := s.times * httpTopics / httpClients / 2
			return publish(s.times*httpTopics, func(n int) string {
				if n%every == 0 {
					return fmt.Sprint("site/", n/every%httpClients, "/alarm")
				}
				return fmt.Sprint("fleet/", n)
			})
		})
		idle := func() error { return nil }
		streams("replay-sparse", func(stream int) string { return sparse(stream) + "&from=earliest" }, 2, idle)
		streams("replay", func(int) string { return fmt.Sprint("filter=busy&last=", 100*s.times) }, 100*s.times, idle)
	})
}

// followStreams opens the streams, calls meanwhile, and returns once each has had so many events.
func followStreams(b *testing.B, n *testcluster.Node, query func(stream int) string, events int, meanwhile func() error) error {
	patiently, cancel := context.WithTimeout(b.Context(), 20*time.Second)
	defer cancel()
	work, ctx := errgroup.WithContext(patiently)
	began, opened := time.Now(), make(chan struct{}, httpClients)
	for stream := range httpClients {
		work.Go(func() error {
			body, err := api.Open(ctx, api.Caller{}, http.MethodGet, n.URL("/v1/stream?"+query(stream)))
			if opened <- struct{}{}; err != nil {
				return err
			}
			defer body.Close()
			for lines, got := bufio.NewScanner(body), 0; got < events; {
				if !lines.Scan() {
					return errors.Join(fmt.Errorf("stream %d has ended after %d of %d events", stream, got, events), lines.Err())
				}
				if bytes.HasPrefix(lines.Bytes(), []byte(`data: {"topic"`)) {
					got++
				}
			}
			return nil
		})
	}
	for range httpClients {
		<-opened
	}
	work.Go(meanwhile)
	err := work.Wait()
	b.ReportMetric(time.Since(began).Seconds(), "all-served-s")
	return err
}
