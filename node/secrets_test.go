package node_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/auth/secret"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func signedBy(t *testing.T, key string, life time.Duration) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(key)}, nil)
	must(t, err)
	token, err := jwt.Signed(signer).Claims(jwt.Claims{Subject: "bob", Expiry: jwt.NewNumericDate(time.Now().Add(life))}).Serialize()
	must(t, err)
	return token
}

func TestSecretsReachNeitherLogsNorMetricsNorStatus(t *testing.T) {
	password, jwtSecret, token, key, wrong := secret.New(), secret.New(), secret.New(), secret.New(), secret.New()
	valid, expired, forged := signedBy(t, jwtSecret, time.Hour), signedBy(t, jwtSecret, -time.Hour), signedBy(t, wrong, time.Hour)
	hash, err := passwd.NewHash(passwd.PBKDF2, password)
	must(t, err)
	var log logCapture
	config := newConfig(t, "a")
	log.attachTo(t, &config)
	config.PasswordFile, config.JWTSecretFile = newFile(t, "alice:"+hash.Encode()), newFile(t, jwtSecret)
	config.AdminTokenFile, config.ClusterKeyFile = newFile(t, token), newFile(t, key)
	n := start(t, config)

	for i, c := range []struct {
		user, password string
		admitted       bool
	}{
		{"alice", password, true}, {"", valid, true}, {valid, valid, true},
		{"alice", wrong, false}, {"bob", expired, false}, {"bob", forged, false}, {"bob", valid[:len(valid)-9], false},
		{password, "alice", false}, {valid, "", false}, // in the wrong field
	} {
		id := fmt.Sprint("client", i)
		connect, client := mqtttest.ConnectPacket(mqtttest.Options{ID: id}), mqtttest.Open(t, n.MQTTAddr(), 5)
		login := &connect.Connect
		login.UsernameFlag, login.Username, login.PasswordFlag, login.Password = true, []byte(c.user), true, []byte(c.password)
		client.Queue(connect)
		if code := client.Expect(packets.Connack).ReasonCode; (code == 0) != c.admitted {
			t.Errorf("%s got code %#x", id, code)
		}
		client.Close()
		log.await(t, "client="+id)
	}
	for name, peerKey := range map[string]string{"member": key, "stranger": wrong} {
		peer := newConfig(t, name)
		log.attachTo(t, &peer)
		peer.Join, peer.ClusterKeyFile = []string{n.ClusterAddr()}, newFile(t, peerKey)
		if launched := launch(t, peer); peerKey == key {
			must(t, launched.WaitReady(testContext(t)))
		}
	}
	log.await(t, "refused a caller on the cluster port")
	log.await(t, "give every node the same --cluster-key-file")

	var shown strings.Builder
	look := func() {
		for _, route := range []string{"/v1/status", "/metrics"} {
			shown.WriteString(send(t, n, http.MethodGet, route, "", bearer(token)...).ok(t).body)
			shown.WriteString(send(t, n, http.MethodGet, route+"?token="+token, "", bearer(wrong)...).body)
		}
	}
	// A complaint about a line is where a secret would most easily be quoted. These come in the order
	// in which each outranks the last.
	for _, bad := range [][2]string{
		{config.AdminTokenFile, token + "\t" + token},
		{config.JWTSecretFile, jwtSecret[:31]},
		{config.PasswordFile, "alice:" + password},
		{config.PasswordFile, password},
		{config.PasswordFile, "alice:" + hash.Encode()[:90]},
	} {
		rewrite(t, bad[0], bad[1])
		if err := n.Reload(); err == nil || !strings.Contains(err.Error(), bad[0]) {
			t.Fatalf("got error %v, want one about %s", err, bad[0])
		}
		look()
	}

	secrets := map[string]string{"password": password, "JWT secret": jwtSecret, "admin token": token, "cluster key": key, "wrong secret": wrong, "hash": hash.Encode()[25:]}
	for name, token := range map[string]string{"valid JWT": valid, "expired JWT": expired, "forged JWT": forged} {
		secrets[name], secrets[name+"'s signature"] = token, token[strings.LastIndex(token, ".")+1:]
	}
	for name, text := range secrets {
		start := text[:12] // messages clip what they quote
		for _, form := range []string{start, fmt.Sprintf("%x", start), strings.Trim(fmt.Sprintf("%d", []byte(start)), "[]")} {
			if strings.Contains(log.String()+shown.String(), form) {
				t.Errorf("the %s is given away, as %s", name, form)
			}
		}
	}
}
