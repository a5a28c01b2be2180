package node_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func giveRSACertificate(t *testing.T, config *node.Config) (trust *tls.Config) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	config.TLSCertFile = newFile(t, string(cert))
	config.TLSKeyFile = newFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	trust = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1", MaxVersion: tls.VersionTLS12}
	trust.RootCAs.AppendCertsFromPEM(cert)
	return trust
}

// offer returns the suite that the node chooses, or 0 if the handshake fails.
func offer(t *testing.T, addr string, trust *tls.Config, suites ...uint16) uint16 {
	config := trust.Clone()
	config.CipherSuites = suites
	conn := tls.Client(mqtttest.Dial(t, "mqtt", addr, nil), config)
	defer conn.Close()
	if conn.HandshakeContext(testContext(t)) != nil {
		return 0
	}
	return conn.ConnectionState().CipherSuite
}

func TestLegacyCiphersAreAdmittedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	const axTLS, modern = tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
	var log logCapture
	config := newConfig(t, "a")
	log.attachTo(t, &config)
	config.MQTTS, config.WSS, config.HTTPS = anyPort, anyPort, anyPort
	trust := giveRSACertificate(t, &config)
	strict := launch(t, config)
	if offer(t, strict.MQTTSAddr(), trust, axTLS) != 0 {
		t.Error("a suite without forward secrecy is admitted by default")
	}
	log.await(t, "may need --tls-legacy-ciphers")

	config.DataDir, config.TLSLegacyCiphers = t.TempDir(), true
	n := launch(t, config)
	must(t, n.Reload())
	for _, addr := range []string{n.MQTTSAddr(), n.WSSAddr()} {
		for _, suite := range []uint16{axTLS, tls.TLS_RSA_WITH_AES_256_CBC_SHA, tls.TLS_RSA_WITH_AES_128_CBC_SHA256} {
			if offer(t, addr, trust, suite) != suite {
				t.Errorf("%s is refused", tls.CipherSuiteName(suite))
			}
		}
		if got := offer(t, addr, trust, axTLS, modern); got != modern {
			t.Errorf("a client that has a better suite gets %s", tls.CipherSuiteName(got))
		}
		if got := offer(t, addr, trust, tls.TLS_RSA_WITH_RC4_128_SHA, tls.TLS_RSA_WITH_3DES_EDE_CBC_SHA); got != 0 {
			t.Errorf("%s is admitted", tls.CipherSuiteName(got))
		}
	}
	if offer(t, n.HTTPSAddr(), trust, axTLS) != 0 {
		t.Error("HTTPS admits a legacy suite")
	}
}

func TestFailedHandshakesAreWarnedOfAtALimitedRate(t *testing.T) {
	t.Parallel()
	const failures = 40
	var log logCapture
	config := newConfig(t, "a")
	log.attachTo(t, &config)
	config.MQTTS, config.WSS, config.HTTPS = anyPort, anyPort, anyPort
	giveCertificate(t, &config)
	n := launch(t, config)
	for _, addr := range []string{n.MQTTSAddr(), n.WSSAddr(), n.HTTPSAddr()} {
		// fail returns the level at which the failure is logged, with the rest of the line.
		fail := func(sent string) string {
			conn := mqtttest.Dial(t, "mqtt", addr, nil)
			_, err := io.WriteString(conn, sent)
			must(t, err)
			must(t, conn.Close())
			line := fmt.Sprintf(`msg="a TLS handshake failed" from=%s to=%s `, conn.LocalAddr(), addr)
			log.await(t, line)
			return regexp.MustCompile(`level=\w+ ` + regexp.QuoteMeta(line) + `.*`).FindString(log.String())
		}
		if line := fail(""); !strings.HasPrefix(line, "level=DEBUG") {
			t.Errorf("a probe is logged as %s", line)
		}
		if line := fail("this is not TLS"); !strings.HasPrefix(line, "level=WARN") || !strings.Contains(line, "does not look like a TLS handshake") {
			t.Errorf("a client without TLS is logged as %s", line)
		}
		for i := 0; strings.HasPrefix(fail("this is not TLS"), "level=WARN"); i++ {
			if i == failures {
				t.Fatalf("%s has warned of %d failures in a row", addr, failures)
			}
		}
	}
	if line := regexp.MustCompile(`level=WARN.*TLS handshake error.*`).FindString(log.String()); line != "" {
		t.Errorf("the HTTP server warns by itself: %s", line)
	}
}
