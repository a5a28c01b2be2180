package main

import (
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// deadAddress returns an address that closes every connection. It stays bound, so no other test can get its port.
func deadAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", anyPort)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestMistakesAreReportedWithoutANode(t *testing.T) {
	t.Parallel()
	silent, dir := holdPort(t), t.TempDir()
	for _, c := range []struct {
		want string
		args []string
	}{
		{"no topic is given", []string{"pub"}},
		{"cannot hold + or #", []string{"pub", "a/#", "m"}},
		{"takes the place of messages", []string{"pub", "a", "m", "--file", "-"}},
		{"--file needs a file's name", []string{"pub", "a", "--file", ""}},
		{"no such file", []string{"pub", "a", "--file", filepath.Join(dir, "missing")}},
		{"is a directory", []string{"pub", "a", "--file", dir}},
		{"--exact is for lines", []string{"pub", "a", "m", "--exact"}},
		{"--exact is for lines", []string{"pub", "a", "--file", "-", "--exact"}},
		{"--producer needs a name", []string{"pub", "a", "--producer", ""}},
		{"--first-seq needs --producer", []string{"pub", "a", "--first-seq", "1"}},
		{"want a whole number from 1", []string{"pub", "a", "--producer", "p", "--first-seq", "0"}},
		{"too large", []string{"pub", "a", "--producer", "p", "--first-seq", "9223372036854775808"}},
		{"want key=value", []string{"pub", "a", "--property", "colour"}},
		{"such as 72h", []string{"pub", "a", "--expiry", "10"}},
		{"want host:port", []string{"pub", "a", "--mqtt", "http://" + silent}},
		{"cannot be negative", []string{"pub", "a", "--recovery-window", "-1s"}},
		{"--tls-ca-file needs a file's name", []string{"pub", "a", "--tls-ca-file", ""}},
		{"has no PEM block that starts with BEGIN CERTIFICATE", []string{"pub", "a", "--tls-ca-file", writeFile(t, "text")}},
		{"no filter is given", []string{"sub"}},
		{"# must be the last level", []string{"sub", "a/#/b"}},
		{"--from cannot be empty", []string{"sub", "a", "--from", ""}},
		{"--token-file cannot be empty", []string{"sub", "a", "--token-file", ""}},
		{"--session cannot be empty", []string{"sub", "a", "--session", ""}},
		{"--group cannot be empty", []string{"sub", "a", "--group", ""}},
		{"want a whole number from 1", []string{"sub", "a", "--last", "-1"}},
		{"want a whole number from 1", []string{"sub", "a", "--count", "0"}},
		{"cannot go with --group", []string{"sub", "a", "--group", "g", "--token-file", filepath.Join(dir, "token")}},
		{"cannot go with --group or --session", []string{"sub", "a", "--session", "s", "--token-file", filepath.Join(dir, "token")}},
		{"a group cannot replay", []string{"sub", "a", "--group", "g", "--last", "1"}},
		{"--reset needs --session or --token-file", []string{"sub", "a", "--reset"}},
		{"a group cannot be reset", []string{"sub", "a", "--group", "g", "--session", "s", "--reset"}},
		{"a group reads one filter", []string{"sub", "a", "b", "--group", "g"}},
		{"only a group can be ordered", []string{"sub", "a", "--ordered"}},
	} {
		braidmq(t, append(c.args, "--mqtt", silent)...).expectOneLine(t, c.want)
	}
}

func TestAddressFromTheEnvironmentYieldsToTheFlag(t *testing.T) {
	b := startBroker(t, node.Config{})
	t.Setenv("BRAIDMQ_MQTT", b.MQTTAddr())
	braidmq(t, "pub", "a", "sent").expect(t, "")
	braidmq(t, "pub", "a", "astray", "--mqtt", "").expectOneLine(t, "--mqtt needs an address")
	t.Setenv("BRAIDMQ_MQTT", deadAddress(t))
	b.pub(t, "a", "flagged").expect(t, "")
	b.expectLogged(t, "a", "sent", "flagged")
}

func TestDeadNodeIsPassedOverOrReported(t *testing.T) {
	t.Parallel()
	b, dead := startBroker(t, node.Config{}), deadAddress(t)
	if o := braidmq(t, "pub", "a", "m", "--mqtt", dead+", mqtt://"+b.MQTTAddr()); o.status != 0 || !strings.Contains(o.stderr, dead) {
		t.Errorf("got %+v, want success and a word about %s", o, dead)
	}
	b.expectLogged(t, "a", "m")
	for _, command := range []string{"pub", "sub"} {
		o := braidmq(t, command, "a", "--mqtt", dead, "--recovery-window", "50ms")
		if o.status != 1 || !strings.Contains(o.stderr, "braidmq: no node could be used within the recovery window of 50ms: "+dead) {
			t.Errorf("%s: got %+v", command, o)
		}
		r := startCommand(t, command, "a", "--mqtt", dead)
		r.stderr.await(t, "trying again")
		if o := r.interrupt(); o.status != 1 || !strings.HasSuffix(o.stderr, "braidmq: interrupted before any node could be used\n") {
			t.Errorf("%s: got %+v", command, o)
		}
	}
}

func TestPubAndSubOverTLS(t *testing.T) {
	t.Parallel()
	certificate := mqtttest.NewCertificate(t)
	addr := startBroker(t, node.Config{MQTTS: anyPort, TLS: certificate.Server}).MQTTSAddr()
	trusted, other := writeFile(t, string(certificate.CertPEM)), writeFile(t, string(mqtttest.NewCertificate(t).CertPEM))

	braidmq(t, "pub", "a", "doubted", "--mqtt", addr, "--tls-ca-file", other).expectOneLine(t, addr, "unknown authority")
	braidmq(t, "sub", "a", "--mqtt", "mqtts://"+addr).expectOneLine(t, addr, "certificate")
	braidmq(t, "pub", "a", "secret", "--mqtt", addr, "--tls-ca-file", trusted).expect(t, "")
	braidmq(t, "sub", "a", "--from", "earliest", "--count", "1", "--mqtt", "mqtts://"+addr, "--tls-ca-file", trusted).expect(t, "secret\n")
}
