package membership

import (
	"testing"
	"time"
)

func TestListeningTimeFollowsHowPeersReachTheNode(t *testing.T) {
	for _, c := range []struct {
		addr   string
		config Config
		want   time.Duration
	}{
		{"127.0.0.1:41234", Config{EphemeralPort: true}, 0},
		{"127.0.0.1:7883", Config{}, 2 * time.Second},
		{"localhost:7883", Config{}, 2 * time.Second},
		{"[::1]:7883", Config{Seeds: []string{"[::1]:7884"}}, time.Second},
		{"192.0.2.1:7883", Config{Seeds: []string{"peers:7883"}}, 5 * time.Second},
		{"n1.example.com:7883", Config{}, 5 * time.Second},
	} {
		c.config.NodeFile = openIn(t, t.TempDir(), StartOptions{Name: "a", Addr: c.addr})
		if got := (&Manager{Config: c.config}).listeningTime(); got != c.want {
			t.Errorf("a node at %s with --join %q listens for %s, want %s", c.addr, c.config.Seeds, got, c.want)
		}
	}
}
