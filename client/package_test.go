package client_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"go/build"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestTLS(t *testing.T) {
	t.Parallel()
	certificate := mqtttest.NewCertificate(t)
	n := ownNode(t, node.Config{MQTTS: anyPort, TLS: certificate.Server})
	s := fixtureAt(t, n.MQTTSAddr())
	trusting := &tls.Config{RootCAs: certificate.Client.RootCAs}
	r := s.reader(client.ReaderConfig{Cluster: client.Cluster{TLS: trusting, Username: "me", Password: "word"}})
	for _, url := range []string{"mqtts://" + n.MQTTSAddr(), "mqtt://" + n.MQTTAddr()} {
		s.must(s.outcome(client.Cluster{Nodes: []string{url}, TLS: trusting}))
	}
	s.expect(r, "a", "a")
	s.must(r.Close(s.ctx))
	s.equal("the caller's server name", trusting.ServerName, "")
	s.errorContains(as[*tls.CertificateVerificationError](s, s.outcome(client.Cluster{TLS: &tls.Config{RootCAs: x509.NewCertPool()}})), "unknown authority")
}

// It is not parallel, so any goroutine of the package is its own.
func TestNoGoroutineOutlastsClose(t *testing.T) {
	s := fixtureAt(t, sharedAddr(t))
	running := func() bool {
		stacks := make([]byte, 1<<20)
		stacks = stacks[:runtime.Stack(stacks, true)]
		return bytes.Contains(stacks, []byte("braidmq/client.")) || bytes.Contains(stacks, []byte("braidmq/client/internal"))
	}
	c := new(faultyNetwork)
	w, cutOff := s.writer(client.WriterConfig{}), s.writer(client.WriterConfig{Cluster: c.cluster()})
	r := s.reader(client.ReaderConfig{Group: "g"})
	s.flush(cutOff, 0)
	c.unplug()
	_, err := s.tryReader(client.ReaderConfig{Session: s.topic, From: "nonsense"})
	s.errorContains(err, "refused")
	s.equal("running before Close", running(), true)
	s.must(w.Close(s.ctx))
	s.must(cutOff.Close(s.ctx))
	s.must(r.Close(s.ctx))
	s.await("the goroutines to end", func() bool { return !running() })
}

func TestTheClientImportsNoServerCode(t *testing.T) {
	const module = "github.com/braidmq/braidmq/"
	seen := map[string]bool{}
	var visit func(dir string)
	visit = func(dir string) {
		p, err := build.ImportDir(filepath.Join("..", dir), 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, path := range p.Imports {
			own, isOwn := strings.CutPrefix(path, module)
			switch top, _, _ := strings.Cut(own, "/"); {
			case isOwn && top != "client" && top != "internal", strings.Contains(top, ".") && own != "github.com/eclipse/paho.golang/packets":
				t.Errorf("%s imports %s", dir, path)
			case isOwn && !seen[own]:
				seen[own] = true
				visit(own)
			}
		}
	}
	if visit("client"); !seen["internal/protocol/extension"] {
		t.Errorf("the walk has found only %v", seen)
	}
}
