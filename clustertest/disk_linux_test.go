package clustertest_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const diskIsFull = "the disk is full"

// smallDisk is a tmpfs that holds one node's data directory.
type smallDisk struct {
	t       *testing.T
	ballast string
}

// moveToSmallDisk restarts a node on one, and skips the test if it may not mount.
func moveToSmallDisk(t *testing.T, n *testcluster.Node) smallDisk {
	t.Helper()
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=32m"); err != nil {
		t.Skipf("cannot mount a tmpfs (%v); run the test under unshare -rm", err)
	}
	t.Cleanup(func() { check(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	n.Stop()
	check(t, os.CopyFS(filepath.Join(dir, "data"), os.DirFS(n.DataDir())))
	n.Wipe()
	check(t, os.Symlink(filepath.Join(dir, "data"), n.DataDir()))
	n.Start()
	return smallDisk{t, filepath.Join(dir, "ballast")}
}

func (d smallDisk) fill() {
	d.t.Helper()
	file, err := os.OpenFile(d.ballast, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(d.t, err)
	defer file.Close()
	if _, err := file.Write(make([]byte, 32<<20)); !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatalf("filling the disk gave %v", err)
	}
}

func (d smallDisk) free() { check(d.t, os.Remove(d.ballast)) }

// ackedPublisher publishes numbered messages, and knows which were acknowledged.
type ackedPublisher struct {
	t            *testing.T
	sent         int
	acknowledged []string
}

func (l *ackedPublisher) publish(client *mqtttest.Client, size int) error {
	l.sent++
	client.QueueWithID(mqtttest.Message("t", strconv.Itoa(l.sent)+strings.Repeat(" ", size)))
	_, err := client.Await(packets.Puback)
	if err == nil {
		l.acknowledged = append(l.acknowledged, strconv.Itoa(l.sent))
	}
	return err
}

func (l *ackedPublisher) expectServes(n *testcluster.Node) {
	l.t.Helper()
	awaitStatus(l.t, n, "ready", func(s api.Status) bool { return s.Ready })
	client := mqtttest.Connect(l.t, n.MQTT, mqtttest.Options{ID: "device"})
	check(l.t, l.publish(client, floodPayload))
	client.Disconnect()
}

// fillUp fills the disk under a publisher, and wants it turned away. Small messages fit into the Raft
// log's files, so the store is the first to lack space. One of a file's size makes the Raft log lack it.
func (l *ackedPublisher) fillUp(n *testcluster.Node, disk smallDisk, size int) {
	t := l.t
	t.Helper()
	client := mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "device", Version: 5})
	disk.fill()
	for range 100 {
		if err := l.publish(client, size); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the publisher was left waiting")
		} else if err != nil {
			break
		}
	}
	if code, body := fetch(t, n, "/readyz"); code != http.StatusServiceUnavailable || !strings.Contains(body, diskIsFull) {
		t.Fatalf("/readyz gave %d %s", code, body)
	}
	connack := mqtttest.TryConnect(t, n.MQTT, mqtttest.Options{ID: "late", Version: 5}).Connack
	if connack.ReasonCode != packets.ErrServerUnavailable.Code || !strings.Contains(connack.Properties.ReasonString, diskIsFull) {
		t.Errorf("a connect got code %#x %q", connack.ReasonCode, connack.Properties.ReasonString)
	}
}

func (l *ackedPublisher) expectKept(c *testcluster.Cluster) {
	l.t.Helper()
	for _, n := range c.Running() {
		awaitShipped(l.t, n)
	}
	c.AwaitEqualDigests()
	for _, n := range c.Running() {
		got := strings.Fields(strings.Join(logged(l.t, n, "t"), " "))
		if slices.Sort(got); len(slices.Compact(slices.Clone(got))) != len(got) {
			l.t.Errorf("%s has logged a message twice: %v", n.Name, got)
		}
		for _, want := range l.acknowledged {
			if !slices.Contains(got, want) {
				l.t.Errorf("%s lacks message %s, which was acknowledged", n.Name, want)
			}
		}
	}
}

func TestNodeOnAFullDiskStandsAsideAndComesBackByItself(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string]struct {
		nodes int
		ack   string
		size  int
	}{
		"alone, the Raft log first": {1, "quorum", limits.RaftSegmentBytes},
		"alone under local ack":     {1, "local", floodPayload},
		"leader, the store first":   {3, "quorum", floodPayload},
		"leader under local ack":    {3, "local", limits.RaftSegmentBytes},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testcluster.Start(t, testcluster.Options{Nodes: setup.nodes, Flags: []string{"--ack", setup.ack}})
			disks, l := map[*testcluster.Node]smallDisk{}, &ackedPublisher{t: t}
			for _, n := range c.Nodes { // any of them may come to lead
				disks[n] = moveToSmallDisk(t, n)
				c.AwaitSettled()
			}
			n := c.Leader()
			fillUp := func() {
				l.expectServes(n)
				l.fillUp(n, disks[n], setup.size)
				for _, other := range c.Running(n) {
					for range 4 { // more than the slack in any file
						l.expectServes(other)
					}
					c.Leader(n)
				}
			}
			fillUp()
			disks[n].free()
			l.expectServes(n)
			l.expectKept(c)

			fillUp()
			n.Stop()
			disks[n].free()
			n.Start()
			l.expectServes(n)
			l.expectKept(c)
		})
	}
}
