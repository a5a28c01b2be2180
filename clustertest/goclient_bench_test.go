package clustertest_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// goLoad is Writers and Readers of the Go client. Without a group, each Reader has the topic of one Writer.
type goLoad struct {
	writers, readers int
	group            string
	// Each Reader commits up to batch messages at a time, whose payloads have size bytes.
	batch, size int
}

// BenchmarkGoClient has one Writer send 256 bytes to one of three nodes. The clock stops when
// the Readers, on the other two, have committed every message.
func BenchmarkGoClient(b *testing.B) {
	b.Run("writer", goLoad{writers: 1, size: 256}.run)
	b.Run("reader", goLoad{writers: 1, readers: 1, batch: 1024, size: 256}.run)
	b.Run("group of 4", goLoad{writers: 1, readers: 4, group: "backend", batch: 1024, size: 256}.run)
	b.Run("group of 64", goLoad{writers: 1, readers: 64, group: "backend", batch: 1024, size: 256}.run)
	b.Run("1000 pairs", goLoad{writers: 1000, readers: 1000, batch: 1024, size: 256}.run)
}

// BenchmarkCommitEach is the same with one Reader that waits for each message's commit.
func BenchmarkCommitEach(b *testing.B) { goLoad{writers: 1, readers: 1, batch: 1, size: 256}.run(b) }

// BenchmarkLargeGoMessages is the same with one Reader of large messages.
func BenchmarkLargeGoMessages(b *testing.B) {
	goLoad{writers: 1, readers: 1, batch: 1024, size: 1 << 20}.run(b)
}

func (l goLoad) run(b *testing.B) {
	c := testcluster.Start(b, testcluster.Options{Nodes: 3})
	via := func(i int) client.Cluster { return client.Cluster{Nodes: []string{c.Nodes[i%3].MQTT}} }
	topic := func(i int) string { return "fleet/" + strconv.Itoa(i%l.writers) }
	reading, allRead := context.WithCancel(b.Context())
	defer allRead()
	var (
		load      errgroup.Group
		committed atomic.Int64
		seen      = make([]atomic.Bool, b.N)
	)
	consume := func(r *client.Reader) error {
		for {
			deliveries, err := r.ReadBatch(reading, l.batch)
			if reading.Err() != nil {
				return nil
			} else if err == nil {
				err = r.Commit(b.Context(), deliveries...)
			}
			if err != nil {
				return err
			}
			for _, d := range deliveries {
				if n := binary.BigEndian.Uint32(d.Payload); seen[n].Swap(true) {
					return fmt.Errorf("message %d came twice", n)
				}
			}
			if committed.Add(int64(len(deliveries))) == int64(b.N) {
				return nil
			}
		}
	}
	var closing sync.WaitGroup
	defer closing.Wait()
	for i := range l.readers {
		config := client.ReaderConfig{Cluster: via(1 + i%2), Filters: []string{topic(i)}, Group: l.group}
		r, err := client.NewReader(b.Context(), config)
		if err != nil {
			b.Fatal(err)
		}
		defer closing.Go(func() { _ = r.Close(b.Context()) })
		load.Go(func() error {
			defer allRead()
			return consume(r)
		})
	}
	writers := make([]*client.Writer, l.writers)
	for i := range writers {
		w, err := client.NewWriter(client.WriterConfig{Cluster: via(i)})
		check(b, err)
		_, err = w.Flush(b.Context()) // This waits for the connection.
		check(b, err)
		writers[i] = w
	}

	b.SetBytes(int64(l.size))
	b.ResetTimer()
	for i, w := range writers {
		load.Go(func() (err error) {
			message := client.Message{Topic: topic(i), Payload: make([]byte, l.size)}
			for n := i; n < b.N && err == nil; n += l.writers {
				binary.BigEndian.PutUint32(message.Payload, uint32(n))
				err = w.Write(b.Context(), message)
			}
			if err = errors.Join(err, w.Close(b.Context())); err != nil {
				allRead()
			}
			return err
		})
	}
	check(b, load.Wait())
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
}
