package node_test

import (
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func withClientCertificates(t *testing.T, authority mqtttest.Authority, list string) node.Config {
	config := newConfig(t, "a")
	certificate, key := mqtttest.KeyPair(t, authority.Issue(t, "node"))
	config.MQTTS, config.TLSCertFile, config.TLSKeyFile = "127.0.0.1:0", newFile(t, certificate), newFile(t, key)
	config.TLSClientCAFile, config.TLSCRLFile = newFile(t, authority.PEM()), newFile(t, list)
	return config
}

func TestCertificateSettingsThatCannotWorkStopTheStart(t *testing.T) {
	t.Parallel()
	config := newConfig(t, "a")
	config.CertificateLogin = true
	expectRefusal(t, config, "--certificate-login needs --tls-client-ca-file")

	config = withClientCertificates(t, mqtttest.NewAuthority(t), mqtttest.NewAuthority(t).Revoke(t))
	expectRefusal(t, config, "--tls-crl-file "+config.TLSCRLFile+`: the list in the name of "CN=authority" is not signed`)
}

func TestRevocationListThatRunsOutStopsLoginsAndIsLogged(t *testing.T) {
	t.Parallel()
	authority, log := mqtttest.NewAuthority(t), new(logCapture)
	config := withClientCertificates(t, authority, authority.Revoke(t))
	log.attachTo(t, &config)
	n := start(t, config)
	connect := func() (*mqtttest.Client, string) {
		c := mqtttest.NewClient(t, mqtttest.Dial(t, "mqtts", n.MQTTSAddr(), authority.Client(authority.Issue(t, "ann"))), 5)
		c.Queue(mqtttest.ConnectPacket(mqtttest.Options{ID: mqtttest.Unique(), Version: 5}))
		return c, c.Expect(packets.Connack).Properties.ReasonString
	}
	staying, _ := connect()

	rewrite(t, config.TLSCRLFile, authority.RevokeUntil(t, time.Now().Add(2*time.Second)))
	must(t, n.Reload())
	log.await(t, `level=ERROR msg="an issuer's client certificates are refused`)
	if _, reason := connect(); !strings.Contains(reason, "ran out at") {
		t.Errorf("got the reason %q", reason)
	}
	must(t, n.Reload())
	staying.Publish(mqtttest.Message("t", "still connected"))

	rewrite(t, config.TLSCRLFile, authority.RevokeUntil(t, time.Now().Add(10*time.Minute)))
	must(t, n.Reload())
	log.await(t, `level=WARN msg="an issuer's client certificates will be refused`)
	renewed, _ := connect()
	renewed.Publish(mqtttest.Message("t", "admitted again"))
}

func TestLogNamesAnUnusablePasswordLineAndAMissingReplayRule(t *testing.T) {
	t.Parallel()
	config, log := newConfig(t, "a"), new(logCapture)
	config.PasswordFile = newFile(t, "bob:hunter2", mqtttest.PasswordLine(t, "ann", "secret"))
	config.ACLFile = newFile(t, "user ann", "topic read fleet/#")
	log.attachTo(t, &config)
	c := mqtttest.Connect(t, start(t, config).MQTTAddr(), mqtttest.Options{ID: "c", Version: 4, Username: "ann", Password: "secret"})
	log.await(t, `cause="line 1: the password is not hashed`)
	if strings.Contains(log.String(), "hunter2") {
		t.Error("the log has the password")
	}

	c.Publish(mqtttest.Message("fleet/a", "a denial that is logged first"))
	c.Subscribe(packets.Subscription{Filter: "$replay/last=1/fleet/#"})
	log.await(t, `level=WARN msg="refused a replay" client=c user=ann`)
	log.await(t, `topic read $replay/fleet/#`)
}
