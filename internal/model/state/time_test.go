package state_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
)

const logged = 10_000

// [MQTT-3.3.2-5], [MQTT-3.3.2-6]
func TestMessageExpiry(t *testing.T) {
	for _, c := range []struct {
		name      string
		expiry    entry.Expiry
		now       ident.SteadyTime
		expired   bool
		remaining entry.Expiry
	}{
		{"at once", 3, logged, false, 3},
		{"by a clock that is behind", 3, 0, false, 3},
		{"within its first second", 3, logged + 999, false, 3},
		{"after a second", 3, logged + 1000, false, 2},
		{"at its last moment", 3, logged + 2999, false, 1},
		{"at its end", 3, logged + 3000, true, 1},
		{"long after", 3, 1 << 60, true, 1},
		{"with an interval of 0", 0, logged, true, 0},
		{"with an interval of 0, by a clock that is behind", 0, 0, true, 0},
		{"with the longest interval", entry.Never, logged + 1000, false, entry.Never - 1},
	} {
		m := &state.Message{Publish: entry.Publish{Expires: true, Expiry: c.expiry}, Time: logged}
		if expired, remaining := m.Expired(c.now), m.Remaining(c.now); expired != c.expired || remaining != c.remaining {
			t.Errorf("%s: expired is %t with %d s left, want %t with %d s", c.name, expired, remaining, c.expired, c.remaining)
		}
	}
	if (&state.Message{Time: logged}).Expired(1 << 60) {
		t.Error("a message without an interval has expired")
	}
}
