package node_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func sessionRoute(client string) string { return "/v1/session?client=" + url.QueryEscape(client) }

func awaitOffline(t *testing.T, n *node.Node, client string) {
	t.Helper()
	eventually.Check(t, func() error {
		if s := get[api.Session](t, n, sessionRoute(client)); s.State != api.Offline {
			return fmt.Errorf("%q is %s", client, s.State)
		}
		return nil
	})
}

func TestOperatorsWritesInACluster(t *testing.T) {
	t.Parallel()
	c := startTrio(t, node.AckLocal)
	t.Run("a session and an origin of another node end", c.testDeleteAndSeal)
	t.Run("a sealed island ships what it had acknowledged", c.testSealOfAnIsland)
}

func (c trio) testDeleteAndSeal(t *testing.T) {
	asked, other := c.nodes[0], c.nodes[1]
	watcher := mqtttest.Connect(t, asked.MQTTAddr(), mqtttest.Options{ID: "watcher"})
	watcher.Subscribe(mqtttest.Filter("status"))
	will := mqtttest.Message("status", "gone")
	will.Properties.WillDelayInterval = 3600
	options := mqtttest.Options{ID: "truck 7/#&\u00e9", Version: 5, Persistent: true, Will: &will}
	route := sessionRoute(options.ID)
	device := mqtttest.Connect(t, other.MQTTAddr(), options)
	device.Subscribe(mqtttest.Filter("orders"))

	s := get[api.Session](t, asked, route)
	if s.State != api.Connected || s.Node != "b" || s.Will == nil || s.Will.Topic != "status" || len(s.Subscriptions) != 1 {
		t.Fatalf("got %+v", s)
	}
	if was := decode[api.SessionSummary](t, request(t, asked, http.MethodDelete, route+"&born="+s.Born)); was != s.SessionSummary {
		t.Errorf("deleted %+v, want %+v", was, s.SessionSummary)
	}
	expectFailure(t, request(t, asked, http.MethodGet, route+"&stale=true"), http.StatusNotFound, "has no session")
	device.ExpectEnd(packets.ErrAdministrativeAction.Code)
	watcher.ExpectPayloads("gone")
	expectFailure(t, request(t, other, http.MethodDelete, route), http.StatusNotFound, "has no session")

	will = mqtttest.Message("status", "sealed")
	if device = mqtttest.Connect(t, other.MQTTAddr(), options); device.Connack.SessionPresent {
		t.Error("the deleted session was resumed")
	}
	expectFailure(t, request(t, asked, http.MethodDelete, route+"&born="+s.Born), http.StatusConflict, "has another session")

	origin := "b/" + get[api.Status](t, other, "/v1/status").Incarnation
	expectFailure(t, request(t, asked, http.MethodPost, "/v1/origins/seal?origin=b"), http.StatusNotFound, origin)
	expectFailure(t, request(t, asked, http.MethodPost, "/v1/origins/seal?origin="+origin), http.StatusConflict, "force=true")
	device.Ping()
	if seal := decode[api.Seal](t, request(t, asked, http.MethodPost, "/v1/origins/seal?force=true&origin="+origin)); !seal.Origin.Sealed || seal.Already {
		t.Errorf("got %+v", seal)
	}
	device.ExpectEnd(packets.ErrServerBusy.Code)
	watcher.ExpectPayloads("sealed")
	if s := get[api.Session](t, other, route); s.LastLeft != "node-lost" {
		t.Errorf("got %+v", s)
	}
}

func (c trio) testSealOfAnIsland(t *testing.T) {
	asked, edge := c.nodes[0], c.nodes[2]
	mqtttest.Connect(t, edge.MQTTAddr(), mqtttest.Options{ID: "sensor", Persistent: true}).Disconnect()
	awaitOffline(t, asked, "sensor")
	c.cutOffLast()
	post(t, edge, "t", "unshipped")
	seal := "/v1/origins/seal?origin=" + awaitStatus(t, edge, "an island", func(s api.Status) bool { return s.Island }).Incarnation

	expectFailure(t, request(t, edge, http.MethodPost, seal+"&force=true"), http.StatusServiceUnavailable, "quorum")
	expectFailure(t, request(t, edge, http.MethodDelete, sessionRoute("sensor")), http.StatusServiceUnavailable, "quorum")
	expectFailure(t, request(t, edge, http.MethodGet, "/v1/sessions"), http.StatusServiceUnavailable, "quorum")
	get[api.Session](t, edge, sessionRoute("sensor")+"&stale=true")

	if a := request(t, asked, http.MethodPost, seal); a.code != http.StatusConflict || !strings.Contains(a.body, "Under --ack local") {
		t.Errorf("got %+v", a)
	}
	request(t, asked, http.MethodPost, seal+"&force=true").ok(t)
	c.heal()
	c.awaitQuorumOfLast(t)
	if messages := get[api.History](t, asked, "/v1/history?topic=t").Messages; len(messages) != 1 || string(messages[0].Payload) != "unshipped" {
		t.Errorf("the cluster has %+v", messages)
	}
}

func TestSessionsArePagedAndFiltered(t *testing.T) {
	t.Parallel()
	n := start(t, newConfig(t, "a"))
	for i, id := range []string{"a", "b", "b1", "b2", "b3", "c"} {
		if c := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: id, Persistent: true}); i%2 == 0 {
			c.Disconnect()
			awaitOffline(t, n, id)
		}
	}
	for query, want := range map[string]string{
		"prefix=":                          "a b b1 b2 b3 c",
		"limit=2":                          "a b | b1 b2 | b3 c",
		"prefix=b&limit=3":                 "b b1 b2 | b3",
		"state=offline&limit=2":            "a b1 | b3",
		"state=connected&prefix=b&limit=1": "b | b2 |",
		"prefix=d":                         "",
	} {
		var got []string
		for after := ""; ; got = append(got, "|") {
			page := get[api.Sessions](t, n, "/v1/sessions?"+query+"&after="+after)
			for _, s := range page.Sessions {
				got = append(got, s.Client)
			}
			if after = page.Next; after == "" {
				break
			}
		}
		expectWords(t, query, got, want)
	}
	for route, cause := range map[string]string{
		"/v1/sessions?limit=0": "from 1 to 1024", "/v1/sessions?limit=x": "from 1 to 1024", "/v1/sessions?state=away": "connected or offline",
		"/v1/session": "parameter client",
	} {
		expectFailure(t, request(t, n, http.MethodGet, route), http.StatusBadRequest, cause)
	}
}

func TestSessionSaysWhyItLeftAndWhatItIsOwed(t *testing.T) {
	t.Parallel()
	n := start(t, newConfig(t, "a"))
	for want, leave := range map[string]func(*mqtttest.Client){
		"disconnected": (*mqtttest.Client).Disconnect,
		"dropped":      (*mqtttest.Client).Close,
		"rejected":     func(c *mqtttest.Client) { c.QueueBytes(0, 0); must(t, c.Flush()) },
		"taken-over": func(*mqtttest.Client) {
			mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "taken-over", Persistent: true})
		},
	} {
		leave(mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: want, Persistent: true}))
		eventually.Check(t, func() error {
			if s := get[api.Session](t, n, sessionRoute(want)); s.LastLeft != want {
				return fmt.Errorf("got %+v", s)
			}
			return nil
		})
	}

	sleeper := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "sleeper", Persistent: true})
	sleeper.Subscribe(mqtttest.Filter("orders/#"))
	post(t, n, "orders/1", "unacknowledged")
	sleeper.Expect(packets.Publish)
	sleeper.Disconnect()
	awaitOffline(t, n, "sleeper")
	publish(t, n, mqtttest.Message("orders/2", "owed"), mqtttest.Message("other", "no"), mqtttest.Message("orders/3", "owed"))
	if s := get[api.Session](t, n, sessionRoute("sleeper")); *s.InFlight != 1 || *s.Owed != 2 || s.OwedMore {
		t.Errorf("%d in flight and %d owed in %+v, want 1 and 2", *s.InFlight, *s.Owed, s)
	}
	const large = 20
	publish(t, n, slices.Repeat([]packets.Packet{mqtttest.Message("orders/4", strings.Repeat("x", 300_000))}, large)...)
	if s := get[api.Session](t, n, sessionRoute("sleeper")); *s.Owed <= 2 || *s.Owed >= 2+large || !s.OwedMore {
		t.Errorf("%d owed in %+v, want a count that stops early", *s.Owed, s)
	}
}
