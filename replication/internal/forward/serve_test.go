package forward

import (
	"context"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

func batchOf(payloadBytes int) entry.Command {
	batch := entry.Batch{First: 1}
	batch.Add(entry.Entry{Op: &entry.Publish{Topic: "t", Payload: make([]byte, payloadBytes)}}.Append(nil))
	return batch
}

func TestOnlyAFewSmallBatchesWaitForTheirConfirmations(t *testing.T) {
	small := batchOf(1)
	for name, c := range map[string]struct {
		commands []entry.Command
		wait     time.Duration
	}{
		"a few small batches": {slices.Repeat([]entry.Command{small}, heldCommands-1), holdTime},
		"many small batches":  {slices.Repeat([]entry.Command{small}, heldCommands), 0},
		"costly batches":      {[]entry.Command{batchOf(heldCost / 2), batchOf(heldCost / 2)}, 0},
		"another command":     {[]entry.Command{small, entry.Barrier{}}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			var proposed ident.Index
			go func() {
				err := Serve(t.Context(), far, func(context.Context, Encoded) Proposal {
					proposed++
					index := proposed
					return func() (ident.Index, error) { return index, nil }
				})
				if err != nil {
					t.Error(err)
				}
			}()
			s, began := Open(near), time.Now()
			defer s.Close()
			for _, command := range c.commands {
				if err := s.Send(command); err != nil {
					t.Fatal(err)
				}
			}
			for i := range c.commands {
				if index := <-s.Confirmed(); index != ident.Index(i+1) || time.Since(began) != c.wait {
					t.Errorf("%s: confirmed %d after %v, want %d after %v", name, index, time.Since(began), i+1, c.wait)
				}
			}
		})
	}
}
