package node_test

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestReloadRevokesATokenAndEndsOnlyItsStreams(t *testing.T) {
	const thirdToken = "the-third-admin-token"
	config := newConfig(t, "a")
	config.AdminTokenFile = newFile(t, firstToken, secondToken)
	n := start(t, config)
	revoked, kept := openStream(t, n, "filter=t", bearer(firstToken)...), openStream(t, n, "filter=t", bearer(secondToken)...)

	rewrite(t, config.AdminTokenFile, secondToken, thirdToken)
	must(t, n.Reload())
	revoked.expectError("the admin token has been revoked")
	expectRejected(t, n, http.MethodGet, "/v1/status", http.StatusUnauthorized, "admin token", bearer(firstToken)...)
	send(t, n, http.MethodPost, "/v1/publish?topic=t", "after", bearer(thirdToken)...).ok(t)
	if got := string(kept.next().Payload); got != "after" {
		t.Errorf("the other stream got %q", got)
	}

	// A stream that has outlived one reload is still tied to its token.
	rewrite(t, config.AdminTokenFile, thirdToken)
	must(t, n.Reload())
	kept.expectError("the admin token has been revoked")
}

func TestOneBadFileLeavesAllTheOldRulesAndShows(t *testing.T) {
	config := newConfig(t, "a")
	config.AdminTokenFile, config.ACLFile = newFile(t, firstToken), newFile(t, "topic t")
	n := start(t, config)
	expectProblem := func(token, want, gauge string) {
		t.Helper()
		if got := statusAs(t, n, token).ReloadProblem; !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("reload_problem is %q, want %q", got, want)
		}
		if !strings.Contains(send(t, n, http.MethodGet, "/metrics", "", bearer(token)...).body, "\nbraidmq_reload_failed "+gauge+"\n") {
			t.Errorf("braidmq_reload_failed is not %s", gauge)
		}
	}
	expectProblem(firstToken, "", "0")

	for want, spoil := range map[string]func(){
		"--acl-file " + config.ACLFile + ": line 2": func() { rewrite(t, config.ACLFile, "topic other", "tpoic t") },
		// To take either of these for "no token" would open the API.
		"it holds no secret": func() { rewrite(t, config.AdminTokenFile) },
		"no such file":       func() { must(t, os.Remove(config.AdminTokenFile)) },
	} {
		rewrite(t, config.AdminTokenFile, secondToken)
		rewrite(t, config.ACLFile, "topic other")
		spoil()
		if err := n.Reload(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
		expectProblem(firstToken, want, "1")
		expectRejected(t, n, http.MethodGet, "/v1/status", http.StatusUnauthorized, "admin token", bearer(secondToken)...)
		mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "c", Version: 5}).Publish(mqtttest.Message("t", "still allowed"))
	}

	rewrite(t, config.AdminTokenFile, secondToken)
	rewrite(t, config.ACLFile, "topic other")
	must(t, n.Reload())
	expectProblem(secondToken, "", "0")
}
