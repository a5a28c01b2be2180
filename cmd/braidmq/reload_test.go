package main

import (
	"fmt"
	"os"
	"testing"

	"github.com/braidmq/braidmq/internal/auth/secret"
	"github.com/braidmq/braidmq/node"
)

func TestReloadFailsWhenTheNodesDoes(t *testing.T) {
	t.Parallel()
	passwords := passwordFile(t, "ann")
	b := startBroker(t, node.Config{NodeID: "a", PasswordFile: passwords})
	braidmq(t, "passwd", "-b", passwords, "bob", "new").expect(t, "")
	braidmq(t, "reload", "--http", b.HTTPAddr()).expect(t, "reloaded a\n")
	b.pub(t, "t", "m", "-u", "bob", "-P", "new").expect(t, "")

	must(t, os.WriteFile(passwords, []byte("bob:in plain text"), 0o600))
	braidmq(t, "reload", "--http", b.HTTPAddr()).expectOneLine(t, "the old rules stay in force", passwords+": line 1")
}

func TestReloadPutsAReplacedAdminTokenInForce(t *testing.T) {
	t.Parallel()
	token := secretFile(t)
	old := writeFile(t, readFile(t, token))
	b := startBroker(t, node.Config{NodeID: "a", AdminTokenFile: token})
	config := configFile(t, fmt.Sprintf("http: [%s, %s]\nadmin-token-file: %s\n", b.HTTPAddr(), holdPort(t), token))
	must(t, os.WriteFile(token, []byte(secret.New()), 0o600))

	braidmq(t, "status", "--config", config).expectOneLine(t, "missing or wrong")
	braidmq(t, "reload", "--config", config, "--admin-token-file", secretFile(t)).expectOneLine(t, "missing or wrong")
	braidmq(t, "reload", "--config", config).expect(t, "reloaded a\n")
	braidmq(t, "reload", "--config", config, "--admin-token-file", old).expectOneLine(t, "missing or wrong")
	braidmq(t, "health", "--config", config).expect(t, "ready\n")
}
