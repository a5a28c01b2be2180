package node_test

import (
	"cmp"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// queries holds a valid query for each route that takes no topic.
var queries = map[string]string{
	"/v1/stream": "?filter=t", "/v1/sessions": "?", "/v1/backup": "?", "/v1/reload": "?",
	"/v1/session": "?client=nobody", "/v1/member": "?node=nobody", "/v1/origins/seal": "?origin=nobody/0000000000000001",
	"/v1/topics": "?", "/v1/groups": "?", "/v1/group": "?group=nobody",
	"/debug/pprof/profile": "?seconds=1", "/debug/pprof/heap": "?", "/debug/pprof/goroutine": "?debug=1",
}

// eachOperation goes through docs/openapi.yaml, with a query that would make each request succeed, or find nobody.
func eachOperation(t *testing.T, try func(t *testing.T, method, route string, isProbe bool)) {
	for path := range openAPI().at("paths") {
		for method := range openAPI().at("paths", path) {
			if method == "parameters" {
				continue
			}
			isProbe, query := path == "/healthz" || path == "/readyz", cmp.Or(queries[path], "?topic=t")
			if _, exempt := openAPI().at("paths", path, method)["security"]; exempt != isProbe {
				t.Errorf("openapi.yaml is wrong on whether %s %s needs the token", method, path)
			}
			t.Run(method+path, func(t *testing.T) { try(t, strings.ToUpper(method), path+query, isProbe) })
		}
	}
}

// expectAdmitted checks that a request passes authorization. It does not read the answer, which may be a stream.
func expectAdmitted(t *testing.T, n *node.Node, method, route string, headers ...string) {
	t.Helper()
	publish(t, n, mqtttest.Retained("t", "{}"))
	response := open(t, n, method, route, strings.NewReader("{}"), headers...)
	// An earlier backup may still be ending.
	isBusy := route == "/v1/backup?" && response.StatusCode == http.StatusConflict
	isMissing := strings.Contains(route, "=nobody") && response.StatusCode == http.StatusNotFound
	if must(t, response.Body.Close()); response.StatusCode >= http.StatusMultipleChoices && !isBusy && !isMissing {
		t.Errorf("with %q: status %d", headers, response.StatusCode)
	}
}

// expectRejected checks that a request fails with code and cause. It checks the status first, because an
// accepted request might be a stream.
func expectRejected(t *testing.T, n *node.Node, method, route string, code int, cause string, headers ...string) {
	t.Helper()
	response := open(t, n, method, route, strings.NewReader("{}"), headers...)
	defer response.Body.Close()
	if response.StatusCode != code {
		t.Fatalf("with %q: status %d, want %d", headers, response.StatusCode, code)
	}
	expectFailure(t, finish(t, response), code, cause)
}

func statusAs(t *testing.T, n *node.Node, token string) api.Status {
	t.Helper()
	return decode[api.Status](t, send(t, n, http.MethodGet, "/v1/status", "", bearer(token)...))
}

func TestEveryRouteButTheProbesNeedsAToken(t *testing.T) {
	config := newConfig(t, "a")
	config.AdminTokenFile = newFile(t, "# a comment is no token", firstToken, "", secondToken+"\r")
	n := start(t, config)
	eachOperation(t, func(t *testing.T, method, route string, isProbe bool) {
		for _, headers := range [][]string{
			nil, bearer(""), bearer(firstToken[1:]), bearer(firstToken + "x"), bearer("# a comment is no token"),
			{"Authorization", firstToken}, {"Authorization", "Basic " + firstToken},
		} {
			if isProbe {
				send(t, n, method, route, "", headers...).ok(t)
			} else {
				expectRejected(t, n, method, route, http.StatusUnauthorized, "Authorization: Bearer", headers...)
			}
		}
	})
	if position := statusAs(t, n, firstToken).Position; position != 0 {
		t.Errorf("refused requests have written %d messages", position)
	}
	eachOperation(t, func(t *testing.T, method, route string, _ bool) {
		expectAdmitted(t, n, method, route, bearer(firstToken)...)
		// No page can send a token that it has not been given, so any name will do.
		expectAdmitted(t, n, method, route, "Authorization", "bearer  "+secondToken, "Host", "broker.example")
	})
}

func TestWithoutATokenPagesOfOtherSitesAreShutOut(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	_, port, err := net.SplitHostPort(n.HTTPAddr())
	must(t, err)
	eachOperation(t, func(t *testing.T, method, route string, _ bool) {
		for _, headers := range [][]string{
			{"Origin", "https://other.example"},
			{"Origin", "null"},
			{"Origin", "http://127.0.0.1:1"},
			{"Sec-Fetch-Site", "cross-site"},
			{"Sec-Fetch-Site", "same-site"},
		} {
			expectRejected(t, n, method, route, http.StatusForbidden, "another origin", headers...)
		}
		// A site that points its own name at 127.0.0.1 is of the same origin, for all the browser knows.
		for _, name := range []string{"other.example:" + port, "localhost.other.example", "127.0.0.1.other.example"} {
			expectRejected(t, n, method, route, http.StatusForbidden, "only to localhost", "Host", name, "Origin", "http://"+name, "Sec-Fetch-Site", "same-origin")
		}
	})
	if position := get[api.Status](t, n, "/v1/status").Position; position != 0 {
		t.Errorf("refused requests have written %d messages", position)
	}
	for _, headers := range [][]string{
		nil,
		{"Host", "localhost:" + port},
		{"Host", "[::1]:" + port},
		{"Sec-Fetch-Site", "none"},
		{"Origin", "http://" + n.HTTPAddr(), "Sec-Fetch-Site", "same-origin"},
	} {
		send(t, n, http.MethodPut, "/v1/record?topic=t", "value", headers...).ok(t)
		send(t, n, http.MethodGet, "/v1/record?topic=t", "", headers...).ok(t)
	}
}

func TestHeaderAndBodyLimits(t *testing.T) {
	config := newConfig(t, "a")
	config.AdminTokenFile, config.MaxTopicLevels = newFile(t, firstToken), 3
	n := start(t, config)
	publishTo := func(topic string) answer {
		return send(t, n, http.MethodPost, "/v1/publish?topic="+topic, "x", bearer(firstToken)...)
	}
	publishTo(strings.Repeat("%61", 65535)).ok(t) // the longest topic, all of it escaped
	expectFailure(t, publishTo("a/b/c/d"), http.StatusBadRequest, "--max-topic-levels")

	response := open(t, n, http.MethodGet, "/healthz", nil, "Cookie", strings.Repeat("x", limits.HeaderBytes+8*limits.KiB))
	if must(t, response.Body.Close()); response.StatusCode != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("a header over the limit gets status %d", response.StatusCode)
	}
	// The answer comes although the body never does.
	expectFailure(t, beginRaw(t, n, http.MethodPut, "/v1/record?topic=t", 8*limits.MiB).answer(t), http.StatusUnauthorized, "admin token")
}
