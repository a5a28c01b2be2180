package clustertest_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func rulesFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "rules")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func passwordsOf(t *testing.T, users ...string) (text string) {
	for _, user := range users {
		hash, err := passwd.NewHash(passwd.PBKDF2, "password of "+user)
		check(t, err)
		text = passwd.Set(text, user, hash)
	}
	return text
}

// logIn connects with the user's password, and expects this answer.
func logIn(t *testing.T, n *testcluster.Node, user string, o mqtttest.Options, want packets.Code) *mqtttest.Client {
	t.Helper()
	connect, client := mqtttest.ConnectPacket(o), mqtttest.Open(t, n.MQTT, 5)
	login := &connect.Connect
	login.UsernameFlag, login.Username, login.PasswordFlag, login.Password = true, []byte(user), true, []byte("password of "+user)
	client.Queue(connect)
	if client.Connack = client.Expect(packets.Connack); client.Connack.ReasonCode != want.Code {
		t.Fatalf("%s answers %s as %s with %#x %q, want %#x", n.Name, user, o.ID, client.Connack.ReasonCode, client.Connack.Properties.ReasonString, want.Code)
	}
	return client
}

var alicesSession = mqtttest.Options{ID: "laptop", Persistent: true}

func alicesProducer(id string) mqtttest.Options {
	return mqtttest.Options{ID: id, Properties: packets.Properties{User: []packets.UserProperty{{Key: extension.Producer, Val: "meter"}}}}
}

func claimForAlice(t *testing.T, n *testcluster.Node) {
	t.Helper()
	client := logIn(t, n, "alice", alicesSession, packets.CodeSuccess)
	client.Subscribe(mqtttest.Filter("alice/#"))
	client.Disconnect()
	logIn(t, n, "alice", alicesProducer("first meter"), packets.CodeSuccess).Disconnect()
}

func expectOwnedByAlice(t *testing.T, n *testcluster.Node) {
	t.Helper()
	for _, o := range []mqtttest.Options{alicesSession, {ID: alicesSession.ID}, alicesProducer("bob's meter")} {
		if reason := logIn(t, n, "bob", o, packets.ErrNotAuthorized).Connack.Properties.ReasonString; !strings.Contains(reason, "belongs to another user") {
			t.Errorf("%s refuses bob as %s with %q", n.Name, o.ID, reason)
		}
	}
	logIn(t, n, "alice", alicesProducer("second meter"), packets.CodeSuccess).Disconnect()
	client := logIn(t, n, "alice", alicesSession, packets.CodeSuccess)
	if client.Disconnect(); !client.Connack.SessionPresent {
		t.Errorf("%s has lost alice's session", n.Name)
	}
}

func awaitLogLine(t *testing.T, n *testcluster.Node, words string) {
	t.Helper()
	eventually.Check(t, func() error { return errorUnless(strings.Contains(n.Log(), words), n.Name+" has not logged "+words) })
}

// The parts share one cluster, since forming it takes longer than most of them.
func TestGuardedCluster(t *testing.T) {
	t.Parallel()
	passwords, acl := rulesFile(t, passwordsOf(t, "alice", "bob", "carol")), rulesFile(t, "pattern %u/#")
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--password-file", passwords, "--acl-file", acl}})

	first := c.Leader()
	claimForAlice(t, first)
	expectOwnedByAlice(t, c.Running(first)[0])
	first.Kill()
	c.Leader()
	expectOwnedByAlice(t, c.Running()[1])
	first.Start()
	c.AwaitSettled()
	expectOwnedByAlice(t, first)

	revokeCarol(t, first, passwords, acl)
	rotateKey(t, c)
	turnAwayTheOldKey(t, c)
}

func revokeCarol(t *testing.T, n *testcluster.Node, passwords, acl string) {
	bob, carol := logIn(t, n, "bob", mqtttest.Options{ID: "bob"}, packets.CodeSuccess), logIn(t, n, "carol", mqtttest.Options{ID: "carol"}, packets.CodeSuccess)
	check(t, os.WriteFile(passwords, []byte(passwordsOf(t, "alice", "bob")), 0o600))
	check(t, os.WriteFile(acl, []byte("pattern #\nnot a rule"), 0o600))
	n.Reload()
	if problem := status(t, n).ReloadProblem; !strings.Contains(problem, acl+": line 2") {
		t.Errorf("after a bad file the problem is %q", problem)
	}
	carol.Publish(mqtttest.Message("carol/t", "the old passwords hold"))
	bob.QueueWithID(mqtttest.Message("alice/t", "and so do the old ACLs"))
	if code := bob.Expect(packets.Puback).ReasonCode; code != packets.ErrNotAuthorized.Code {
		t.Errorf("bob's publish to alice's topic got code %#x", code)
	}

	check(t, os.WriteFile(acl, []byte("pattern %u/#"), 0o600))
	n.Reload()
	carol.ExpectEnd(packets.ErrNotAuthorized.Code)
	logIn(t, n, "carol", mqtttest.Options{ID: "carol"}, packets.ErrBadUsernameOrPassword)
	bob.Publish(mqtttest.Message("bob/t", "still here"))
	bob.Disconnect()
}

// rotateKey publishes whenever a node is down, when the two that are left have to talk for a quorum.
func rotateKey(t *testing.T, c *testcluster.Cluster) {
	const newKey = "the key that comes after it"
	var acknowledged []string
	for _, keys := range [][]string{{testcluster.Key, newKey}, {newKey, testcluster.Key}, {newKey}} {
		for _, n := range c.Nodes {
			n.Stop()
			payload := strconv.Itoa(len(acknowledged))
			publisher := logIn(t, c.Running(c.Leader())[0], "alice", mqtttest.Options{ID: "publisher"}, packets.CodeSuccess)
			publisher.Publish(mqtttest.Message("alice/count", payload))
			publisher.Disconnect()
			acknowledged = append(acknowledged, payload)
			n.SetKeys(keys...)
			n.Start()
			c.Leader()
		}
	}
	expectLogged(t, c, map[string][]string{"alice/count": acknowledged})
	logIn(t, c.Nodes[0], "alice", alicesSession, packets.CodeSuccess).ExpectPayloads(acknowledged...)
}

func turnAwayTheOldKey(t *testing.T, c *testcluster.Cluster) {
	outsider := c.Add("outsider")
	outsider.Start()
	awaitLogLine(t, outsider, "give every node the same --cluster-key-file")
	awaitLogLine(t, outsider, "it has another cluster key, or none")
	if s := status(t, outsider); s.Ready || s.Generation != "" || len(s.Members) > 0 {
		t.Errorf("the outsider knows %+v", s)
	}
	for _, n := range c.Running(outsider) {
		awaitLogLine(t, n, "refused a caller on the cluster port")
		awaitStatus(t, n, "three members", func(s api.Status) bool { return s.Ready && len(s.Members) == 3 })
	}
}
