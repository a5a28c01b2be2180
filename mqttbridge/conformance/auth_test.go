package conformance

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// The files of an authCluster.
const (
	passwordFile = "passwords"
	aclFile      = "acl"
	secretFile   = "secret"
	caFile       = "ca"
	crlFile      = "crl"
	certFile     = "cert"
	keyFile      = "key"
	clusterKey   = "cluster"
)

const jwtSecret = "thirty-two characters, or a few more"

// authCluster is two nodes that take passwords, certificates and JWTs, under an ACL. Tests share it,
// each with users of its own, so every test also runs through the others' reloads.
type authCluster struct {
	once      sync.Once
	started   bool
	dir       string
	nodes     []*node.Node
	authority mqtttest.Authority

	mu sync.Mutex
	// parts holds each file's text, by whose it is.
	parts map[string]map[string]string
}

var sharedAuthCluster authCluster

func (g *authCluster) start(s *fixture) {
	var err error
	g.dir, err = os.MkdirTemp("", "guarded")
	s.must(err)
	g.authority, g.parts = mqtttest.NewAuthority(s), map[string]map[string]string{}
	certificate, key := mqtttest.KeyPair(s, g.authority.Issue(s, "node"))
	for file, text := range map[string]string{
		passwordFile: "", aclFile: "", secretFile: jwtSecret + "\n",
		caFile: g.authority.PEM(), crlFile: g.authority.Revoke(s), certFile: certificate, keyFile: key, clusterKey: jwtSecret,
	} {
		g.parts[file] = map[string]string{"": text}
		s.must(g.save(file))
	}
	config := node.Config{
		MQTTS: "127.0.0.1:0", WSS: "127.0.0.1:0", TLSCertFile: g.path(certFile), TLSKeyFile: g.path(keyFile),
		PasswordFile: g.path(passwordFile), ACLFile: g.path(aclFile), JWTSecretFile: g.path(secretFile),
		TLSClientCAFile: g.path(caFile), TLSCRLFile: g.path(crlFile), CertificateLogin: true, ClusterKeyFile: g.path(clusterKey),
	}
	for _, name := range []string{"g0", "g1"} {
		config.NodeID, config.DataDir = name, g.path(name)
		n, err := startNode(config)
		s.must(err)
		g.nodes, config.Join = append(g.nodes, n), []string{n.ClusterAddr()}
	}
	g.started = true
}

func (g *authCluster) close() {
	for _, n := range slices.Backward(g.nodes) {
		_ = n.Close()
	}
	_ = os.RemoveAll(g.dir)
}

func (g *authCluster) path(file string) string { return filepath.Join(g.dir, file) }

func (g *authCluster) save(file string) error {
	return os.WriteFile(g.path(file), []byte(strings.Join(slices.Collect(maps.Values(g.parts[file])), "")), 0o600)
}

func (g *authCluster) reload() error { return errors.Join(g.nodes[0].Reload(), g.nodes[1].Reload()) }

// authFixture is a fixture on the authCluster. Its user may read and write in, and its admin also out and
// all else that matches the filter both.
type authFixture struct {
	*fixture
	*authCluster
	user, admin   string
	in, out, both string
}

func newAuthFixture(s *fixture, g *authCluster, user, admin string) authFixture {
	return authFixture{fixture: s, authCluster: g, user: user, admin: admin, in: s.topic + "/in", out: s.topic + "/out", both: s.topic + "/#"}
}

// withAuth runs a test in these versions, with each connection on the other node than the one before.
func withAuth(t *testing.T, versions []byte, test func(authFixture)) {
	t.Parallel()
	inVersions(t, versions, func(s *fixture) {
		g := &sharedAuthCluster
		if g.once.Do(func() { g.start(s) }); !g.started {
			s.Fatal("the guarded cluster has not started")
		}
		s.addrs = []string{g.nodes[0].MQTTAddr(), g.nodes[1].MQTTAddr()}
		p := newAuthFixture(s, g, unique(), unique())
		p.change(p.admin, map[string]string{passwordFile: passwordOf(s, p.admin), aclFile: rules(p.admin, p.both)})
		p.change(p.user, map[string]string{passwordFile: passwordOf(s, p.user), aclFile: rules(p.user, p.in)})
		test(p)
	})
}

// inVersions is each for nodes other than the shared cluster.
func inVersions(t *testing.T, versions []byte, test func(*fixture), addrs ...string) {
	if testing.Short() {
		versions = versions[len(versions)-1:]
	}
	for _, version := range versions {
		t.Run(versionNames[version], func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, version, addrs...))
		})
	}
}

// change replaces one owner's parts of files, and reloads.
func (p authFixture) change(owner string, texts map[string]string) {
	p.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	for file, text := range texts {
		p.parts[file][owner] = text
		p.must(p.save(file))
	}
	p.must(p.reload())
}

// allow replaces the rights of the authFixture's user.
func (p authFixture) allow(topics ...string) {
	p.Helper()
	p.change(p.user, map[string]string{aclFile: rules(p.user, topics...)})
}

// connectAdmin connects a client that may read and write all of the authFixture's topics.
func (p authFixture) connectAdmin(filters ...packets.Subscription) *client {
	p.Helper()
	return p.connect(as(p.admin, p.transient()), filters...)
}

// rules is a user's part of an ACL file. Each of topics is what follows the word "topic".
func rules(user string, topics ...string) string {
	return strings.Join(append([]string{"user " + user}, topics...), "\ntopic ") + "\n"
}

func passwordOf(t testing.TB, user string) string {
	return mqtttest.PasswordLine(t, user, user+"-secret")
}

// as adds the credentials that passwordOf admits.
func as(user string, o mqtttest.Options) mqtttest.Options { return claiming(user, user+"-secret", o) }

func claiming(user, password string, o mqtttest.Options) mqtttest.Options {
	o.Username, o.Password = user, password
	return o
}

// expectRefusal expects a CONNACK with one of these codes, and the end. An old code of zero
// stands for a reason that earlier versions cannot be told.
func (c *client) expectRefusal(in5, old byte) {
	c.s.Helper()
	var got, want []byte
	if code := c.s.code(in5, old); code != 0 {
		c.Connack = c.Expect(packets.Connack)
		got, want = []byte{c.Connack.ReasonCode}, []byte{code}
	}
	c.s.equal("the CONNACK's code", got, want)
	c.s.equal("further packets", len(c.ExpectClosed()), 0)
}

// expectDenied publishes at QoS 1 to a topic that is not allowed.
func (c *client) expectDenied(pk packets.Packet) {
	c.s.Helper()
	c.expectAnswer(packets.Puback, c.QueueWithID(pk), c.s.code(0x87, 0))
}

// expectToBeUser shows whose rights a client has.
func (p authFixture) expectToBeUser(c *client) {
	p.Helper()
	c.Subscribe(filter(p.both, 1))
	c.expectDenied(message(p.out, "denied", 1))
	c.Publish(message(p.in, "allowed", 1))
	c.ExpectPayloads("allowed")
}
