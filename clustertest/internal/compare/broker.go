//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/bench"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

const natsModule = "github.com/nats-io/nats-server/v2@v2.15.3"

type brokerName string

const (
	braidmq   brokerName = "braidmq"
	nats      brokerName = "nats"
	mosquitto brokerName = "mosquitto"
)

func brokerNames() []brokerName { return []brokerName{braidmq, nats, mosquitto} }

func (n brokerName) title() string {
	return map[brokerName]string{braidmq: "BraidMQ", nats: "NATS", mosquitto: "Mosquitto"}[n]
}

func (n brokerName) nodes() int {
	if n == mosquitto {
		return 1
	}
	return 3
}

// durability says what the broker has done when it acknowledges. The figures cannot be compared without that.
func (n brokerName) durability() string {
	return map[brokerName]string{
		braidmq:   "three nodes, a quorum's fsync before each acknowledgement",
		nats:      "three nodes, three replicas, no fsync before an acknowledgement",
		mosquitto: "one node, in memory",
	}[n]
}

type broker struct {
	Name    brokerName `json:"name"`
	Version string     `json:"version"`
	program string
}

var versionWord = regexp.MustCompile(`(?:braidmq|nats-server:|mosquitto version) (\S+)`)

// findOrBuild finds a broker's program and its version. If no program is given, it builds one in dir.
func findOrBuild(ctx context.Context, name brokerName, program, source, dir string) (broker, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return broker{}, err
	}
	if program == "" && name != mosquitto {
		program = filepath.Join(dir, "braidmq")
		build := exec.CommandContext(ctx, "go", "build", "-C", source, "-o", program, "./cmd/braidmq")
		if name == nats {
			program, build = filepath.Join(dir, "nats-server"), exec.CommandContext(ctx, "go", "install", natsModule)
		}
		build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+dir)
		if output, err := build.CombinedOutput(); err != nil {
			return broker{}, fmt.Errorf("build %s: %w: %s", name.title(), err, output)
		}
	}
	if program, err = exec.LookPath(program); err != nil {
		return broker{}, fmt.Errorf("%w: install %s, name it with -%s, or leave it out with -brokers", err, name.title(), name)
	}
	ask := "--version"
	if name == mosquitto {
		ask = "-h"
	}
	output, _ := exec.CommandContext(ctx, program, ask).Output() // Mosquitto's help has a status of 3
	match := versionWord.FindSubmatch(output)
	if match == nil {
		return broker{}, fmt.Errorf("%s does not say which version of %s it is", program, name.title())
	}
	return broker{name, strings.TrimPrefix(string(match[1]), "v"), program}, nil
}

const natsConfig = `server_name: %s
listen: %s
http: %s
jetstream { store_dir: %q, limits { default_max_consumers: -1 } }
cluster { name: compare, listen: %s, routes: [nats://%s] }
mqtt { listen: %s, stream_replicas: 3 }
`

// mosquittoConfig keeps the user, since a change would clear the signal that kills Mosquitto with this process.
const mosquittoConfig = `listener %s 127.0.0.1
allow_anonymous true
max_queued_messages 0
set_tcp_nodelay %t
user %s
`

// arguments returns a node's command line, and writes its configuration file if it needs one.
func (b broker) arguments(n *node, all []*node, w bench.Workload) ([]string, error) {
	var peers []string
	for _, peer := range all {
		peers = append(peers, peer.cluster)
	}
	var config string
	switch b.Name {
	case braidmq:
		return []string{
			"serve", "--node-id", n.name, "--data", n.dir, "--mqtt", n.mqtt, "--http", n.http, "--cluster", n.cluster,
			"--join", strings.Join(peers, ","), "--expect", fmt.Sprint(len(all)),
		}, nil
	case nats:
		config = fmt.Sprintf(natsConfig, n.name, n.native, n.http, n.dir, n.cluster, strings.Join(peers, ", nats://"), n.mqtt)
	case mosquitto:
		me, err := user.Current()
		if err != nil {
			return nil, err
		}
		// Nagle's algorithm helps Mosquitto's throughput and harms its latency, so only the latter turns it off.
		_, port, _ := strings.Cut(n.mqtt, ":")
		config = fmt.Sprintf(mosquittoConfig, port, w == bench.Latency, me.Username)
	}
	path := n.dir + ".conf"
	return []string{"-c", path}, os.WriteFile(path, []byte(config), 0o600)
}

var errNotFormed = errors.New("the cluster has no leader with two followers")

// leader returns the name of the node that orders the messages. It fails until the cluster has formed.
func (b broker) leader(ctx context.Context, n *node) (string, error) {
	switch b.Name {
	case braidmq:
		status, err := api.Get[api.Status](ctx, "http://"+n.http+"/v1/status")
		if err != nil {
			return "", err
		}
		voters := slices.DeleteFunc(status.Members, func(m api.Member) bool { return !m.Voter })
		if !status.Ready || len(voters) < b.Name.nodes() {
			return "", errNotFormed
		}
		return status.Leader, nil
	case nats:
		state, err := askNATS(ctx, n)
		for _, account := range state.Accounts {
			for _, stream := range account.Streams {
				if stream.Name == "$MQTT_msgs" { // This stream holds the QoS 1 messages.
					return stream.Cluster.Leader, err
				}
			}
		}
		return "", cmp.Or(err, errNotFormed)
	default:
		return n.name, nil
	}
}

// natsState is the part of JetStream's monitoring that names its leaders.
type natsState struct {
	Meta     struct{ Leader string } `json:"meta_cluster"`
	Accounts []struct {
		Streams []struct {
			Name    string
			Cluster struct{ Leader string }
		} `json:"stream_detail"`
	} `json:"account_details"`
}

func askNATS(ctx context.Context, n *node) (natsState, error) {
	return api.Get[natsState](ctx, "http://"+n.http+"/jsz?accounts=true&streams=true")
}

// checkAcceptsClients fails while NATS has no leader, because a client that connects then stalls it for seconds.
func (b broker) checkAcceptsClients(ctx context.Context, n *node) error {
	if b.Name != nats {
		return nil
	}
	state, err := askNATS(ctx, n)
	if err == nil && state.Meta.Leader == "" {
		return errNotFormed
	}
	return err
}
