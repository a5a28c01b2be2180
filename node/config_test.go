package node_test

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestDefaultsAreDurableAndOnLoopback(t *testing.T) {
	got := node.Defaults()
	got.Logger = nil
	want := node.Config{
		DataDir:       "./braidmq-data",
		MQTT:          "127.0.0.1:1883",
		HTTP:          "127.0.0.1:8080",
		Cluster:       "127.0.0.1:7883",
		Ack:           node.AckQuorum,
		MaxPacketSize: 16 << 20,
		OriginLogSize: 4 << 30,
		RetentionAge:  72 * time.Hour,
		RetentionSize: 10 << 30,

		MaxConnections: 250_000, MaxSessions: 10_000_000, MaxSubscriptions: 100_000, MaxReplays: 4096, MaxTopicLength: 65535, MaxTopicLevels: 256,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestBadConfigIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	for want, spoil := range map[string]func(*node.Config){
		`--ack must be quorum or local, not "all"`:       func(c *node.Config) { c.Ack = "all" },
		"and 256MiB, not 127 bytes":                      func(c *node.Config) { c.MaxPacketSize = 127 },
		"and 256MiB, not 268435457 bytes":                func(c *node.Config) { c.MaxPacketSize = 256<<20 + 1 },
		"--retention-age must be at least 1s, not 999ms": func(c *node.Config) { c.RetentionAge = 999 * time.Millisecond },
		"at least 1s, not -1h0m0s":                       func(c *node.Config) { c.RetentionAge = -time.Hour },
		"--retention-size must be at least 1MiB":         func(c *node.Config) { c.RetentionSize = 1<<20 - 1 },
		"at least 1MiB, not -1 bytes":                    func(c *node.Config) { c.RetentionSize = -1 },
		"--origin-log-size must be at least 1MiB":        func(c *node.Config) { c.OriginLogSize = 1<<20 - 1 },
		"at least 1MiB, not -2 bytes":                    func(c *node.Config) { c.OriginLogSize = -2 },
		"--expect must be a number of nodes":             func(c *node.Config) { c.Expect = -1 },
		"--expect needs --join":                          func(c *node.Config) { c.Expect = 3 },
		`node id "a b" must be`:                          func(c *node.Config) { c.NodeID = "a b" },
		`--mqtt "21883": want host:port`:                 func(c *node.Config) { c.MQTT = "21883" },
		`--http "127.0.0.1": want host:port`:             func(c *node.Config) { c.HTTP = "127.0.0.1" },
		`--cluster "127.0.0.1:": want host:port`:         func(c *node.Config) { c.Cluster = "127.0.0.1:" },
		`--cluster "127.0.0.1:65536": want host:port`:    func(c *node.Config) { c.Cluster = "127.0.0.1:65536" },
		`--advertise "127.0.0.1:0": want host:port`:      func(c *node.Config) { c.Advertise = anyPort },
		`--advertise "0.0.0.0:27883": peers cannot`:      func(c *node.Config) { c.Advertise = "0.0.0.0:27883" },
		`--advertise ":27883": peers cannot`:             func(c *node.Config) { c.Advertise = ":27883" },
		`--join "127.0.0.1": want host:port`:             func(c *node.Config) { c.Join = []string{"127.0.0.1"} },
	} {
		t.Run(want, func(t *testing.T) {
			config := newConfig(t, "a")
			config.DataDir = filepath.Join(config.DataDir, "data")
			spoil(&config)
			expectRefusal(t, config, want)
			if _, err := os.Stat(config.DataDir); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("the data directory was created (stat: %v)", err)
			}
		})
	}
}

func TestBadAddressIsReportedBeforeBadNameOrLimit(t *testing.T) {
	config := newConfig(t, "a b")
	config.HTTP, config.MaxSessions = "127.0.0.1", -1
	expectRefusal(t, config, `--http "127.0.0.1": want host:port`)
}

func TestMaxPacketSizeReachesClients(t *testing.T) {
	config := newConfig(t, "a")
	config.MaxPacketSize = 4096
	c := mqtttest.Connect(t, start(t, config).MQTTAddr(), mqtttest.Options{ID: "c", Version: 5})
	if got := c.Connack.Properties.MaximumPacketSize; got != 4096 {
		t.Errorf("the CONNACK allows %d bytes, want 4096", got)
	}
}

func TestSmallestRetentionIsAccepted(t *testing.T) {
	config := newConfig(t, "a")
	config.RetentionAge, config.RetentionSize = time.Second, 1<<20
	if got := get[api.Status](t, start(t, config), "/v1/status").Retention; got.AgeSeconds != 1 || got.SizeBytes != 1<<20 {
		t.Errorf("got %+v, want 1 s and 1 MiB", got)
	}
}

func TestAdvertisedAddress(t *testing.T) {
	advertised := func(n *node.Node) string { return get[api.Status](t, n, "/v1/status").Members[0].Address }

	config := newConfig(t, "a")
	config.Cluster = "localhost:0"
	n := start(t, config)
	_, port, err := net.SplitHostPort(n.ClusterAddr())
	must(t, err)
	if got, want := advertised(n), "localhost:"+port; got != want {
		t.Errorf("advertised %s, want the name as given and the port as bound: %s", got, want)
	}

	config = newConfig(t, "b")
	config.Advertise = holdPort(t).Addr().String()
	if got := advertised(start(t, config)); got != config.Advertise {
		t.Errorf("advertised %s, want %s", got, config.Advertise)
	}
}

func TestFreshVolumeCountsAsEmpty(t *testing.T) {
	config := newConfig(t, "a")
	must(t, os.Mkdir(filepath.Join(config.DataDir, "lost+found"), 0o700))
	// The last two are left by a crash during the very first start.
	for _, name := range []string{".keep", "LOCK", "FORMAT.tmp"} {
		must(t, os.WriteFile(filepath.Join(config.DataDir, name), nil, 0o600))
	}
	start(t, config)
	format, err := os.ReadFile(filepath.Join(config.DataDir, "FORMAT"))
	must(t, err)
	if strings.TrimSpace(string(format)) != "2" {
		t.Errorf("FORMAT holds %q, want 2", format)
	}
}
