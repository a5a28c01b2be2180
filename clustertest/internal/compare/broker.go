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

// brokerName names a program and a number of nodes. A program is named like its broker of the most nodes.
type brokerName string

const (
	braidmq  brokerName = "braidmq"
	braidmq1 brokerName = "braidmq-1"
	// earlier is another build of BraidMQ.
	earlier   brokerName = "earlier"
	earlier1  brokerName = "earlier-1"
	nats      brokerName = "nats"
	mosquitto brokerName = "mosquitto"
	flashmq   brokerName = "flashmq"
)

func brokerNames() []brokerName {
	return []brokerName{braidmq, braidmq1, earlier, earlier1, nats, mosquitto, flashmq}
}

// programName is also the name of the flag that gives the program's path.
func (n brokerName) programName() brokerName { return brokerName(strings.TrimSuffix(string(n), "-1")) }

func (n brokerName) isBraidMQ() bool { return n.programName() == braidmq || n.programName() == earlier }

func (n brokerName) title() string {
	return map[brokerName]string{
		braidmq: "BraidMQ, 3 nodes", braidmq1: "BraidMQ, 1 node", earlier: "earlier, 3 nodes", earlier1: "earlier, 1 node",
		nats: "NATS", mosquitto: "Mosquitto", flashmq: "FlashMQ",
	}[n]
}

func (n brokerName) nodes() int {
	if n == braidmq || n == earlier || n == nats {
		return 3
	}
	return 1
}

// durability says what the broker has done when it acknowledges. The figures cannot be compared without that.
func (n brokerName) durability() string {
	switch n {
	case braidmq:
		return "a quorum's fsync before each acknowledgement"
	case braidmq1:
		return "an fsync before each acknowledgement"
	case earlier, earlier1:
		return "an earlier build of BraidMQ, which syncs likewise"
	case nats:
		return "three nodes, three replicas, no fsync before an acknowledgement"
	default:
		return "one node, in memory"
	}
}

type broker struct {
	Name    brokerName `json:"name"`
	Version string     `json:"version"`
	program string
}

var versionWord = regexp.MustCompile(`(?:braidmq|nats-server:|mosquitto version|FlashMQ Version) (\S+)`)

// findOrBuild finds a broker's program and its version. If no program is given, it builds one in dir.
func findOrBuild(ctx context.Context, name brokerName, program, source, dir string) (broker, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return broker{}, err
	}
	if program == "" && (name == braidmq || name == nats) {
		program = filepath.Join(dir, "braidmq")
		build := exec.CommandContext(ctx, "go", "build", "-C", source, "-o", program, "./cmd/braidmq")
		if name == nats {
			program, build = filepath.Join(dir, "nats-server"), exec.CommandContext(ctx, "go", "install", natsModule)
		}
		build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+dir)
		if output, err := build.CombinedOutput(); err != nil {
			return broker{}, fmt.Errorf("build %s: %w: %s", name, err, output)
		}
	}
	if program, err = exec.LookPath(program); err != nil {
		return broker{}, fmt.Errorf("%w: install it, name it with -%s, or leave it out with -brokers", err, name)
	}
	ask := "--version"
	if name == mosquitto {
		ask = "-h"
	}
	output, _ := exec.CommandContext(ctx, program, ask).Output() // Mosquitto's help has a status of 3
	match := versionWord.FindSubmatch(output)
	if match == nil {
		return broker{}, fmt.Errorf("%s does not say which version of %s it is", program, name)
	}
	return broker{name, strings.TrimPrefix(string(match[1]), "v"), program}, nil
}

const natsConfig = `server_name: %s
listen: %s
http: %s
jetstream { store_dir: %q, limits { default_max_consumers: -1 } }
cluster { name: compare, listen: %s, routes: [nats://%s] }
mqtt { listen: %s, stream_replicas: 3, ack_wait: %q }
`

// mosquittoConfig keeps the user, since a change would clear the signal that kills Mosquitto with this process.
const mosquittoConfig = `listener %s 127.0.0.1
allow_anonymous true
max_queued_messages 0
set_tcp_nodelay %t
user %s
`

// flashmqConfig raises the limits past which FlashMQ drops a subscriber's messages.
const flashmqConfig = `allow_anonymous true
max_qos_msg_pending_per_client 65535
max_qos_bytes_pending_per_client 1073741824
log_level warning
listen {
protocol mqtt
inet_protocol ip4
inet4_bind_address 127.0.0.1
port %s
tcp_nodelay %t
}
`

// arguments returns a node's command line, and writes its configuration file if it needs one.
func (b broker) arguments(n *node, all []*node, w bench.Workload) ([]string, error) {
	var peers []string
	for _, peer := range all {
		peers = append(peers, peer.cluster)
	}
	// Nagle's algorithm helps the throughput of Mosquitto and FlashMQ and harms their latency, so only the latter turns it off.
	noDelay := w == bench.Latency
	_, port, _ := strings.Cut(n.mqtt, ":")
	var config string
	switch b.Name {
	case braidmq, braidmq1, earlier, earlier1:
		args := []string{"serve", "--node-id", n.name, "--data", n.dir, "--mqtt", n.mqtt, "--http", n.http, "--cluster", n.cluster}
		switch {
		case len(all) > 1:
			args = append(args, "--join", strings.Join(peers, ","), "--expect", fmt.Sprint(len(all)))
		case w == idleTLS:
			args = append(args, "--mqtts", n.extra, "--tls-cert", n.certificateFile(), "--tls-key", n.certificateFile())
		case w == idleWebSocket:
			args = append(args, "--ws", n.extra)
		}
		return args, nil
	case nats:
		// NATS waits this long before it delivers again. That delays only the end of a pause trial, and not its figure.
		ackWait := "30s"
		if w == bench.Pause {
			ackWait = "2s"
		}
		config = fmt.Sprintf(natsConfig, n.name, n.extra, n.http, n.dir, n.cluster, strings.Join(peers, ", nats://"), n.mqtt, ackWait)
	case flashmq:
		config = fmt.Sprintf(flashmqConfig, port, noDelay)
	case mosquitto:
		me, err := user.Current()
		if err != nil {
			return nil, err
		}
		config = fmt.Sprintf(mosquittoConfig, port, noDelay, me.Username)
	}
	path := n.dir + ".conf"
	return []string{"-c", path}, os.WriteFile(path, []byte(config), 0o600)
}

var errNotFormed = errors.New("the cluster has no leader with two followers")

// leader returns the name of the node that orders the messages. It fails until the cluster has formed.
func (b broker) leader(ctx context.Context, n *node) (string, error) {
	switch {
	case b.Name.isBraidMQ():
		status, err := api.Get[api.Status](ctx, "http://"+n.http+"/v1/status")
		if err != nil {
			return "", err
		}
		voters := slices.DeleteFunc(status.Members, func(m api.Member) bool { return !m.Voter })
		if !status.Ready || len(voters) < b.Name.nodes() {
			return "", errNotFormed
		}
		return status.Leader, nil
	case b.Name == nats:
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
