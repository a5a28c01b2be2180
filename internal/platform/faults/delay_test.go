package faults

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// The clock is synctest's, so the times are exact.
func TestEachWriteArrivesOneDelayLaterHoweverManyAreUnderWay(t *testing.T) {
	t.Parallel()
	const delay, apart, writes = 20 * time.Millisecond, time.Millisecond, 100
	for _, way := range []string{"outward", "inward"} {
		synctest.Test(t, func(t *testing.T) {
			socket, receiver := net.Pipe()
			sender := NewInjector().relay(socket, "peer", delay)
			if way == "inward" {
				sender, receiver = receiver, sender
			}
			defer receiver.Close()
			began := time.Now()
			go func() {
				defer sender.Close()
				for i := range byte(writes) {
					_, _ = sender.Write([]byte{i}) // the reader misses it, then
					time.Sleep(apart)
				}
			}()
			got := make([]byte, 1)
			for i := range byte(writes) {
				_, err := io.ReadFull(receiver, got)
				if at, want := time.Since(began), time.Duration(i)*apart+delay; err != nil || got[0] != i || at != want {
					t.Fatalf("%s: got %d after %v (%v), want %d after %v", way, got[0], at, err, i, want)
				}
			}
			if _, err := receiver.Read(got); !errors.Is(err, io.EOF) {
				t.Errorf("%s: the end came as %v", way, err)
			}
			time.Sleep(2 * delay) // the other direction's end is under way too
		})
	}
}
