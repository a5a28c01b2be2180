package workload

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"time"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// startPolling reads a node's retained values and its digest over HTTP, again and again.
func (c *Clients) startPolling(n *testcluster.Node) {
	c.goroutines.Go(func() {
		reader := c.newRecordReader(n)
		defer reader.client.CloseIdleConnections()
		last := map[string]history.Reading{}
		for i := 0; c.pause(c.sending, 50*time.Millisecond); i++ {
			r, err := reader.read(c.sending, recordTopic(i), true)
			if before := last[r.Topic]; err == nil && (r.Run != before.Run || r.Version != before.Version || r.Value != before.Value) {
				last[r.Topic] = r
				addTo(c, &c.history.Readings, r)
			}
		}
	})
	c.goroutines.Go(func() {
		// All nodes are asked at the same moment, so that they are often at the same commit.
		for c.pause(c.sending, time.Second-c.now()%time.Second) {
			if d, err := readDigest(c.sending, n); err == nil {
				addTo(c, &c.history.Digests, d)
			}
		}
	})
}

func readDigest(ctx context.Context, n *testcluster.Node) (history.Digest, error) {
	d, err := api.Get[api.Digest](ctx, n.URL("/v1/digest"))
	return history.Digest{Node: n.Name, Index: d.Index, Hash: d.Digest}, err
}

// recordReader reads retained values. It counts its sockets, because answers over one socket come from one process.
type recordReader struct {
	node    *testcluster.Node
	now     func() history.Time
	client  *http.Client
	sockets int
}

func (c *Clients) newRecordReader(n *testcluster.Node) *recordReader {
	return &recordReader{node: n, now: c.now, client: &http.Client{Transport: new(http.Transport)}}
}

func (r *recordReader) read(ctx context.Context, topic string, stale bool) (history.Reading, error) {
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		if !info.Reused {
			r.sockets++
		}
	}})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.node.URL(fmt.Sprintf("/v1/record?topic=%s&stale=%t", topic, stale)), nil)
	if err != nil {
		return history.Reading{}, err
	}
	response, err := r.client.Do(request)
	if err != nil {
		return history.Reading{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	reading := history.Reading{Node: r.node.Name, Run: r.sockets, Topic: topic, At: r.now()}
	switch response.StatusCode {
	case http.StatusOK:
		reading.Version, reading.Value = strings.Trim(response.Header.Get("ETag"), `"`), history.ParseID(string(body))
	case http.StatusNotFound:
	default:
		err = fmt.Errorf("%s on %s: status %d %q", topic, r.node.Name, response.StatusCode, body)
	}
	return reading, err
}
