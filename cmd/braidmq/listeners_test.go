package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func certificateFiles(t *testing.T, c mqtttest.Certificate) (cert, key string) {
	dir := t.TempDir()
	cert, key = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	must(t, os.WriteFile(cert, c.CertPEM, 0o600))
	must(t, os.WriteFile(key, c.KeyPEM, 0o600))
	return cert, key
}

func TestListenersFromFileAndEnvironmentAreLoggedAndServe(t *testing.T) {
	certificate := mqtttest.NewCertificate(t)
	cert, key := certificateFiles(t, certificate)
	t.Setenv("BRAIDMQ_CONFIG", configFile(t, fmt.Sprintf("mqtts: %s\nws: %[1]s\ntls-cert: %s\n", anyPort, cert)))
	t.Setenv("BRAIDMQ_WSS", anyPort)
	t.Setenv("BRAIDMQ_TLS_KEY", key)
	p := spawn(t, t.TempDir())
	for _, scheme := range mqtttest.Schemes {
		addr := p.awaitLog(t, "msg=listening.* "+scheme+`=(\S+)`)[1]
		c := mqtttest.NewClient(t, mqtttest.Dial(t, scheme, addr, certificate.Client), 4)
		c.Queue(mqtttest.ConnectPacket(mqtttest.Options{ID: scheme}))
		c.Expect(packets.Connack)
	}
}

func TestBadListenerFlagsAreRefused(t *testing.T) {
	cert, key := certificateFiles(t, mqtttest.NewCertificate(t))
	_, otherKey := certificateFiles(t, mqtttest.NewCertificate(t))
	dir, busy := t.TempDir(), holdPort(t)
	missing := filepath.Join(dir, "missing.pem")
	pair := func(cert, key string, more ...string) []string {
		return append([]string{"--tls-cert", cert, "--tls-key", key}, more...)
	}
	for _, c := range []struct{ flags, want []string }{
		{[]string{"--mqtts", anyPort}, []string{"--mqtts needs a certificate", "--tls-cert"}},
		{[]string{"--wss", anyPort}, []string{"--wss needs a certificate"}},
		{[]string{"--tls-cert", cert}, []string{"--tls-cert needs --tls-key"}},
		{[]string{"--tls-key", key}, []string{"--tls-key needs --tls-cert"}},
		{pair(missing, key), []string{"--tls-cert", missing, "no such file"}},
		{pair(cert, dir), []string{"--tls-key", dir, "is a directory"}},
		{pair(cert, otherKey), []string{cert, otherKey, "does not match"}},
		{pair(key, cert), []string{"may have been switched"}},
		{pair(configFile(t, "text"), key), []string{"failed to find any PEM data in certificate"}},
		{pair(cert, key, "--mqtts", busy), []string{busy, "already in use", "--mqtts"}},
		{pair(cert, key, "--wss", busy), []string{busy, "already in use", "--wss"}},
		{[]string{"--ws", busy}, []string{busy, "already in use", "--ws"}},
		{[]string{"--ws", "8083"}, []string{`--ws "8083": want host:port`}},
		{[]string{"--ws-origins", "https://a.example,b.example"}, []string{`--ws-origins "b.example": want a scheme`}},
		{[]string{"--max-keepalive", "soon"}, []string{"--max-keepalive", "want a duration"}},
		{[]string{"--max-keepalive", "65536"}, []string{"--max-keepalive must be whole seconds up to 65535"}},
		{[]string{"--max-keepalive", "1500ms"}, []string{"whole seconds"}},
		{[]string{"--max-keepalive", "-1s"}, []string{"whole seconds"}},
	} {
		braidmq(t, serveArgs(t.TempDir(), c.flags...)...).expectOneLine(t, c.want...)
	}
}

func TestMaxKeepaliveSpellings(t *testing.T) {
	for text, want := range map[string]float64{"0": 0, "90": 90, "60s": 60, "5m": 300, "65535": 65535} {
		if got := parse(t, "--config", configFile(t, "max-keepalive: "+text)).MaxKeepalive; got.Seconds() != want {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

func TestOriginsAsAList(t *testing.T) {
	got := parse(t, "--config", configFile(t, "ws-origins: [https://a.example, '*', file://, null]")).WSOrigins
	if !slices.Equal(got, []string{"https://a.example", "*", "file://", "null"}) {
		t.Errorf("got %q", got)
	}
}
