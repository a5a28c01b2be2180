// Package eventually lets a test wait for a condition instead of sleeping.
package eventually

import (
	"testing"
	"time"
)

// Timeout is how long a test waits for anything. It is enough for a loaded machine under the race detector.
const Timeout = 90 * time.Second

// Check polls until check returns nil. After Timeout it fails the test with the last error.
func Check(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", Timeout, err)
		}
		time.Sleep(pause)
	}
}
