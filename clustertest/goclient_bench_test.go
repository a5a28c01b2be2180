package clustertest_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// BenchmarkGoClient has one Writer send 256 bytes to one of three nodes. The clock stops when
// the Readers, on the other two, have committed every message.
func BenchmarkGoClient(b *testing.B) {
	b.Run("writer", func(b *testing.B) { goClient(b, 0, 0) })
	b.Run("reader", func(b *testing.B) { goClient(b, 1, 1024) })
	b.Run("group of 4", func(b *testing.B) { goClient(b, 4, 1024) })
}

// BenchmarkCommitEach is the same with one Reader that waits for each message's commit.
func BenchmarkCommitEach(b *testing.B) { goClient(b, 1, 1) }

func goClient(b *testing.B, readers, batch int) {
	c := testcluster.Start(b, testcluster.Options{Nodes: 3})
	via := func(i int) client.Cluster { return client.Cluster{Nodes: []string{c.Nodes[i].MQTT}} }
	reading, allRead := context.WithCancel(b.Context())
	defer allRead()
	var (
		load      errgroup.Group
		committed atomic.Int64
		seen      = make([]atomic.Bool, b.N)
	)
	consume := func(r *client.Reader) error {
		for {
			deliveries, err := r.ReadBatch(reading, batch)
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
	for i := range readers {
		config := client.ReaderConfig{Cluster: via(1 + i%2), Filters: []string{"fleet/#"}}
		if readers > 1 {
			config.Group = "backend"
		}
		r, err := client.NewReader(b.Context(), config)
		if err != nil {
			b.Fatal(err)
		}
		defer r.Close(b.Context())
		load.Go(func() error {
			defer allRead()
			return consume(r)
		})
	}
	w, err := client.NewWriter(client.WriterConfig{Cluster: via(0)})
	if err != nil {
		b.Fatal(err)
	}

	b.ResetTimer()
	message := client.Message{Topic: "fleet/1", Payload: make([]byte, 256)}
	for n := 0; n < b.N && err == nil; n++ {
		binary.BigEndian.PutUint32(message.Payload, uint32(n))
		err = w.Write(b.Context(), message)
	}
	if err = errors.Join(err, w.Close(b.Context())); err != nil {
		allRead()
	}
	if err = errors.Join(err, load.Wait()); err != nil {
		b.Fatal(err)
	}
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
}
