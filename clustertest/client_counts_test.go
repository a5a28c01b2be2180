package clustertest_test

import (
	"sync"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

// messageCounts counts how often each message has come. It wakes a test at once, where polling would let
// a burst end before the fault that is meant to land in it.
type messageCounts[K comparable] struct {
	mu      sync.Mutex
	changes wake.Broadcast
	times   map[K]int
}

func newMessageCounts[K comparable]() *messageCounts[K] { return &messageCounts[K]{times: map[K]int{}} }

func (l *messageCounts[K]) add(message K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.times[message]++
	l.changes.Notify()
}

// await returns how often the message has come, once it has.
func (l *messageCounts[K]) await(t *testing.T, message K) int {
	t.Helper()
	timeout := time.After(eventually.Timeout)
	for {
		l.mu.Lock()
		times, distinct, changed := l.times[message], len(l.times), l.changes.Changed()
		l.mu.Unlock()
		if times > 0 {
			return times
		}
		select {
		case <-changed:
		case <-timeout:
			t.Fatalf("message %+v has not come, though %d others have", message, distinct)
		}
	}
}
