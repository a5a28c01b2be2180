package clustertest_test

import (
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// savedData identifies the data that a cluster had before it was restored or recovered.
type savedData struct{ generation, token string }

const savedMessages = 100

var savedSession = mqtttest.Options{ID: "sleeper", Persistent: true}

func writeSavedData(t *testing.T, n *testcluster.Node) savedData {
	t.Helper()
	e := savedData{generation: status(t, n).Generation}
	sleeper := mqtttest.Connect(t, n.MQTT, savedSession)
	sleeper.Subscribe(mqtttest.Filter("owed"))
	sleeper.Disconnect()
	device := mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "device"})
	device.Publish(mqtttest.Retained("kept", "through it all"))
	check(t, device.Stream(savedMessages, 50, numbered("owed")))
	e.token = get[api.History](t, n, "/v1/history?topic=kept").Messages[0].Token
	return e
}

// expectRestored grows the cluster again from first, and checks the data through a new node.
func (e savedData) expectRestored(t *testing.T, c *testcluster.Cluster, first *testcluster.Node) {
	t.Helper()
	for _, n := range c.Nodes {
		if n != first {
			n.Wipe()
			n.Start()
		}
	}
	c.AwaitSettled()
	other := c.Running(first)[0]
	if status(t, other).Generation == e.generation {
		t.Error("the generation is the old one")
	}
	if code, body := fetch(t, other, "/v1/history?topic=kept&from="+url.QueryEscape(e.token)); code != http.StatusGone {
		t.Errorf("an old token got %d %s", code, body)
	}
	first.Kill() // the others must have it all too
	mqtttest.Connect(t, other.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Message("owed", "after"))
	sleeper := resume(t, other, savedSession)
	for i := range savedMessages {
		sleeper.ExpectPayloads(strconv.Itoa(i))
	}
	sleeper.ExpectPayloads("after")
	expectValue(t, c, "kept", "through it all")
}

func TestBackupUnderLoadRestoresToANewCluster(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	f := startFleet(t, c)
	e, file := writeSavedData(t, c.Leader()), filepath.Join(t.TempDir(), "backup.tar")
	source := c.Running(c.Leader())[0]
	runCommand(t, 0, "sha256 ", "backup", file, "--http", source.HTTP)
	runCommand(t, 1, "exists", "backup", file, "--http", source.HTTP)
	f.awaitProgress()
	f.stop()

	first := c.Running(source)[0]
	first.Kill()
	restore := []string{"restore", "--data", first.DataDir(), "--node-id", first.Name}
	runCommand(t, 1, "holds a node's data", append(restore, file)...)
	first.Wipe()
	sound, err := os.ReadFile(file)
	check(t, err)
	sound[len(sound)/2] ^= 4
	for _, damaged := range [][]byte{sound, sound[:len(sound)/3], []byte("no backup")} {
		check(t, os.WriteFile(file+".bad", damaged, 0o600))
		runCommand(t, 1, "nothing was restored", append(restore, file+".bad")...)
	}
	runCommand(t, 0, "checksums match", append(restore, file)...)

	// The old cluster runs on, and calls for this node, but can neither reach it nor end it.
	first.Start()
	awaitStatus(t, first, "a cluster of one", func(s api.Status) bool { return s.Ready && len(s.Members) == 1 })
	awaitLogLine(t, first, "refused a peer of another cluster")
	for _, n := range c.Running(first) {
		n.Kill()
	}
	e.expectRestored(t, c, first)
}

func TestSurvivorOfALostQuorumRecoversAllThatItHeld(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	leader := c.Leader()
	survivor, absent := c.Running(leader)[0], c.Running(leader)[1]
	absent.Kill() // so every acknowledgement needs the survivor's disk
	// A backup flushes the store, which so has some messages and not the others.
	mqtttest.Connect(t, survivor.MQTT, mqtttest.Options{ID: "early"}).Publish(mqtttest.Message("early", "flushed"), mqtttest.Message("early", "too"))
	runCommand(t, 0, "sha256 ", "backup", filepath.Join(t.TempDir(), "backup.tar"), "--http", survivor.HTTP, "--stale")
	e := writeSavedData(t, leader)
	leader.Kill()
	recovery := []string{"recover", "--data", survivor.DataDir()}
	runCommand(t, 1, "is locked", recovery...)
	survivor.Kill()
	// It then knows of no commit beyond its last flush, and must take them from its Raft log.
	check(t, os.Remove(filepath.Join(survivor.DataDir(), "applied")))

	runCommand(t, 1, "is not a BraidMQ data directory", "recover", "--force", "--data", filepath.Join(t.TempDir(), "typo"))
	for _, spoil := range []struct {
		file, cause string
		how         func(path string) error
	}{
		{"raft.db", "lacks its Raft log", os.Remove},
		{"store/current/log/00000000000000000001.seg", "use another node", func(path string) error { flipBit(t, path, "flushed"); return nil }},
	} {
		path := filepath.Join(survivor.DataDir(), spoil.file)
		sound, err := os.ReadFile(path)
		check(t, errors.Join(err, spoil.how(path)))
		runCommand(t, 1, spoil.cause, append(recovery, "--force")...)
		check(t, os.WriteFile(path, sound, 0o600))
	}
	runCommand(t, 1, "even if it was acknowledged", recovery...)
	runCommand(t, 0, "Recovered", append(recovery, "--force")...)
	runCommand(t, 1, "needs no recovery", append(recovery, "--force")...)
	survivor.StartAlone()
	awaitStatus(t, survivor, "a cluster of one", func(s api.Status) bool { return s.Ready && len(s.Members) == 1 })
	absent.Start()
	awaitLogLine(t, absent, "belongs to another cluster")
	absent.Kill()
	e.expectRestored(t, c, survivor)
}
