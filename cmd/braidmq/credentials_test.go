package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// clientCertificate returns a file with a user's self-signed certificate and its key.
func clientCertificate(t *testing.T, user string) string {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: user}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func TestPubAndSubWithCredentials(t *testing.T) {
	cert, key := certificateFiles(t, mqtttest.NewCertificate(t))
	truck, forged := clientCertificate(t, "truck"), clientCertificate(t, "truck")
	b := startBroker(t, node.Config{
		MQTTS: anyPort, TLSCertFile: cert, TLSKeyFile: key, TLSClientCAFile: truck, CertificateLogin: true,
		PasswordFile: passwordFile(t, "ann", "bob"), ACLFile: writeFile(t, "pattern write %u\npattern read #\npattern read $replay/%u"),
	})
	presenting := func(file string) []string {
		return []string{"--mqtt", b.MQTTSAddr(), "--tls-ca-file", cert, "--tls-cert", file, "--tls-key", file}
	}
	plain := func(flags ...string) []string { return append(flags, "--mqtt", b.MQTTAddr()) }

	// A refusal is final, even for a command that would wait for a node for ever.
	for want, flags := range map[string][]string{
		"admits no client without credentials": plain(),
		"the password is wrong":                plain("-u", "ann", "-P", "hunter2"),
		"the client certificate is refused":    presenting(forged),
		"--tls-cert needs --tls-key":           plain("--tls-cert", truck),
	} {
		for _, command := range []string{"pub", "sub"} {
			o := braidmqReading(t, "refused\n", append([]string{command, "ann", "--recovery-window", "0"}, flags...)...)
			if o.expectOneLine(t, want); strings.Contains(o.stderr, "hunter2") {
				t.Errorf("the password is shown: %s", o.stderr)
			}
		}
	}

	roundTrip := func(user string, flags []string) {
		braidmq(t, append([]string{"pub", user, "mine"}, flags...)...).expect(t, "")
		braidmq(t, append([]string{"sub", user, "--from", "earliest", "--count", "1"}, flags...)...).expect(t, "mine\n")
	}
	roundTrip("truck", presenting(truck))
	t.Setenv("BRAIDMQ_USER", "bob")
	t.Setenv("BRAIDMQ_PASSWORD", "bob-secret")
	roundTrip("bob", presenting(truck))
	roundTrip("ann", plain("-u", "ann", "-P", "ann-secret"))
	braidmq(t, plain("sub", "ann", "--last", "1")...).expectOneLine(t, `add "topic read $replay/ann" under "user bob"`)
	b.pub(t, "ann", "denied", "--recovery-window", "0").expectOneLine(t, "ann")
	b.expectLogged(t, "ann", "mine")
}

func TestStatusWithTheAdminToken(t *testing.T) {
	cert, key := certificateFiles(t, mqtttest.NewCertificate(t))
	token, other := secretFile(t), secretFile(t)
	b := startBroker(t, node.Config{AdminTokenFile: token, HTTPS: anyPort, TLSCertFile: cert, TLSKeyFile: key})
	t.Setenv("BRAIDMQ_HTTP", b.HTTPAddr())
	status := func(flags ...string) commandResult { return braidmq(t, append([]string{"status"}, flags...)...) }
	status().expectOneLine(t, "give the node's --admin-token-file")
	status("--admin-token-file", token+".missing").expectOneLine(t, "--admin-token-file", "no such file")

	t.Setenv("BRAIDMQ_ADMIN_TOKEN_FILE", token)
	status("--admin-token-file", other).expectOneLine(t, "give the node's --admin-token-file")
	status("--http", "https://"+b.HTTPSAddr()).expectOneLine(t, "certificate")
	for _, flags := range [][]string{
		nil,
		{"--admin-token-file", writeFile(t, "\ufeff"+strings.TrimSpace(readFile(t, token))+" \r\n")},
		{"--http", b.HTTPSAddr(), "--tls-ca-file", cert},
	} {
		if o := status(flags...); o.status != 0 {
			t.Errorf("%q: got %+v", flags, o)
		}
	}
}

func TestHangupReloadsAndStatusShowsItsFailure(t *testing.T) {
	passwords := passwordFile(t, "ann")
	t.Setenv("BRAIDMQ_PASSWORD_FILE", passwords)
	p := spawn(t, t.TempDir())
	braidmq(t, "passwd", "-b", passwords, "bob", "new").expect(t, "")
	must(t, p.Process.Signal(syscall.SIGHUP))
	p.awaitLog(t, "msg=reloaded")

	must(t, os.WriteFile(passwords, []byte("nonsense"), 0o600))
	must(t, p.Process.Signal(syscall.SIGHUP))
	p.awaitLog(t, "the old rules stay in force")
	braidmq(t, "pub", "a", "m", "--mqtt", p.mqtt, "-u", "bob", "-P", "new").expect(t, "")
	o := braidmq(t, "status", "--http", p.awaitLog(t, ` http=(\S+)`)[1])
	if !strings.Contains(o.stdout, "failed: --password-file "+passwords+": line 1") {
		t.Errorf("got %+v", o)
	}
}
