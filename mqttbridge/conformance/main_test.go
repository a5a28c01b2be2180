package conformance

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

const maxPacketSize = limits.MiB

// unlessRaced picks a load. The race detector also turns on Pebble's checks of
// itself, which make the store tens of times slower.
func unlessRaced(full, reduced int) int {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return reduced
	}
	return full
}

// nodes are the MQTT addresses of the cluster that the tests share. They keep
// apart by taking topics and client ids from unique.
var nodes [3]string

func TestMain(m *testing.M) {
	if err := withCluster(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withCluster(m *testing.M) error {
	defer mqtttest.UseTempConfigDir()()
	// The default is the number of cores, but these tests mostly wait for commits and
	// timers. The command line is parsed later, and so still has the last word.
	if err := flag.Set("test.parallel", strconv.Itoa(unlessRaced(64, 16))); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "conformance")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var join []string
	for i := range nodes {
		name := "n" + strconv.Itoa(i)
		n, err := startNode(node.Config{NodeID: name, DataDir: dir + "/" + name, Join: join})
		if err != nil {
			return err
		}
		defer n.Close()
		nodes[i], join = n.MQTTAddr(), append(join, n.ClusterAddr())
	}
	defer sharedAuthCluster.close()
	m.Run()
	return nil
}

func startNode(config node.Config) (*node.Node, error) {
	const anyPort = "127.0.0.1:0"
	config.MQTT, config.HTTP, config.Cluster = anyPort, anyPort, anyPort
	config.MaxPacketSize, config.Logger = maxPacketSize, slog.New(slog.DiscardHandler)
	n, err := node.Start(context.Background(), config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), eventually.Timeout)
	defer cancel()
	if err := n.WaitReady(ctx); err != nil {
		_ = n.Close()
		return nil, err
	}
	return n, nil
}
