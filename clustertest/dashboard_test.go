package clustertest_test

import (
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

var screenshots = flag.String("screenshots", "", "a `directory` for pictures of the dashboard")

func screenshot(b *browser, name string) {
	if *screenshots != "" {
		b.Screenshot(filepath.Join(*screenshots, name+".png"))
	}
}

// markup would run, or load something, if the page took it for anything but text.
const markup = `<img src=x onerror=alert(1)> & "'`

// dashboardPage is a browser that shows the dashboard of a node with an admin token. The test's steps build on each
// other.
type dashboardPage struct {
	*browser
	t      *testing.T
	node   *testcluster.Node
	device *mqtttest.Client
}

func TestDashboard(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	const token = "the admin token of the dashboard's test"
	tokenFile := filepath.Join(t.TempDir(), "admin.token")
	check(t, os.WriteFile(tokenFile, []byte(token), 0o600))
	n := testcluster.Start(t, testcluster.Options{Nodes: 1}).Nodes[0]
	n.Stop()
	n.Start("--admin-token-file", tokenFile)
	d := dashboardPage{b, t, n, mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "device"})}

	d.Open(n.URL("/"))
	d.Type("#sign-in input", "not the token\n")
	d.Expect("#sign-in", "does not accept")
	d.Type("#sign-in input", token+"\n")
	d.Expect("tr", "n1", "leader", "ready")

	d.tailsAndPublishes()
	d.showsValuesAsTheyAre()
	d.answersForASession()
	d.showsLanes()
	d.pagesThroughManyTopics()

	loaded := evalScript[[]string](b, `return performance.getEntriesByType('resource').map(e => e.name)`)
	if len(loaded) == 0 || slices.ContainsFunc(loaded, func(name string) bool { return !strings.HasPrefix(name, n.URL("/")) || strings.Contains(name, "token") }) {
		t.Errorf("the page has loaded %q", loaded)
	}
	thaw := n.Freeze()
	d.Expect("#node", "does not answer")
	thaw()
	d.Expect("#node", "ready")
}

func (d dashboardPage) expectNoMarkup() {
	d.t.Helper()
	if found := d.Texts("main img, main script"); len(found) > 0 {
		d.t.Errorf("users' text has become %d elements", len(found))
	}
}

func (d dashboardPage) tailsAndPublishes() {
	d.Click("nav a", "Live")
	d.Expect(".tail", "Waiting for messages")
	d.device.Subscribe(mqtttest.Filter("from page/#"))
	d.Type("[name=topic]", "from page/a&b")
	d.Click("[name=format] option", "hex")
	d.Type("[name=payload]", "00 fg")
	d.Click("button", "Publish")
	d.Expect(".problem", "pairs of the digits")
	d.Type("[name=payload]", "00 ff 10")
	d.Click("button", "Publish")
	d.Expect(".receipt", "at position 1")
	d.device.ExpectPayloads("\x00\xff\x10")
	d.Expect(".tail tr", "from page/a&b", "binary", "00 ff 10")

	d.device.Publish(mqtttest.Retained("odd/"+markup, "<script>alert(2)</script>"), mqtttest.Message("odd/\u202eright", "é\u202e"), mqtttest.Message(" a\u00adb", "\U0001f469\u200d\U0001f527"))
	d.Expect(".tail tr", "odd/"+markup, "<script>alert(2)</script>", "retained")
	d.Expect(".tail tr", `odd/\u{202e}right`, `é\u{202e}`)
	d.Expect(".tail tr", `\u{20}a\u{ad}b`, "\U0001f469\u200d\U0001f527")
	d.expectNoMarkup()
	screenshot(d.browser, "live")

	d.Type("[name=filter]", "a/#/b\n")
	d.Expect(".problem", "parameter filter")
}

func (d dashboardPage) showsValuesAsTheyAre() {
	large := strings.Repeat("\xfeA", 200_000)
	d.device.Publish(mqtttest.Retained("odd/blob", "small"), mqtttest.Retained("odd/blob", large), mqtttest.Retained("odd/blob", large))
	d.Click("nav a", "Topics")
	d.Click(".branch", "odd/")
	d.Click(".leaf a", markup)
	d.Expect(".detail", "odd/"+markup, "<script>alert(2)</script>", "the value")
	d.expectNoMarkup()
	d.Click(".leaf a", "blob")
	d.Expect(".detail", "0000 fe 41 fe 41", ".A.A", "The first 16 KiB of 390.6 KiB", "The newest 1 message")
	screenshot(d.browser, "binary")
	d.device.Publish(mqtttest.Retained("odd/blob", ""))
	d.Expect(".detail", "Retained value None.")
}

func (d dashboardPage) answersForASession() {
	sleeper := mqtttest.Connect(d.t, d.node.MQTT, mqtttest.Options{ID: "truck " + markup, Persistent: true})
	sleeper.Subscribe(mqtttest.Filter("orders/" + markup))
	sleeper.Close()
	d.Click("nav a", "Sessions")
	d.Expect("tr", "device", "connected")
	evalScript[bool](d.browser, `document.querySelector('td a').focus()`)
	mqtttest.Connect(d.t, d.node.MQTT, mqtttest.Options{ID: "a newcomer"})
	d.Expect("tr", "a newcomer")
	if focused := d.Texts(":focus"); !slices.Equal(focused, []string{"device"}) {
		d.t.Errorf("a new row has moved the focus to %q", focused)
	}
	d.Type("[name=search]", "truck <")
	d.Click("td a", markup)
	d.Expect(".detail", "truck "+markup, "It left n1", "without a DISCONNECT", "0 messages waiting", "orders/"+markup)
	d.device.Publish(mqtttest.Message("orders/"+markup, "1"), mqtttest.Message("orders/"+markup, "2"))
	d.Expect(".detail", "2 messages waiting")
	if listed := d.Texts(".card:not(.detail) tbody tr"); len(listed) != 1 {
		d.t.Errorf("the search has found %q", listed)
	}
	d.expectNoMarkup()
	d.Open(d.node.URL("/#sessions?open=" + url.QueryEscape("no body")))
	d.Expect(".detail", `"no body" has no session`)
}

func (d dashboardPage) showsLanes() {
	for _, id := range []string{markup, "worker"} {
		mqtttest.Connect(d.t, d.node.MQTT, mqtttest.Options{ID: id}).Subscribe(mqtttest.Filter("$share/g/jobs/+/#"))
	}
	d.Click("nav a", "Groups")
	d.Click("td a", "$share/g/jobs/+/#")
	d.Expect(".detail tr", markup, "n1", "128")
	eventually.Check(d.t, func() error {
		return errorUnless(len(d.Texts(".lanes .line-0")) == 128 && len(d.Texts(".lanes .line-1")) == 128, "the lanes are not drawn in two halves")
	})
	d.expectNoMarkup()
	d.device.Publish(mqtttest.Message("jobs/1/a", "nobody acknowledges this"))
	d.Expect(".detail", "0 messages waiting, 1 sent and not acknowledged")
}

func (d dashboardPage) pagesThroughManyTopics() {
	d.Click("nav a", "Cluster")
	eventually.Check(d.t, func() error {
		return errorUnless(slices.Equal(d.Texts("[data-figure=received]"), []string{"0"}), "a quiet node has no rate of 0")
	})
	name := func(i int) string { return fmt.Sprintf("many/%05d", i) }
	check(d.t, d.device.Stream(100_000, 1000, func(i int) packets.Packet { return mqtttest.Retained(name(i), fmt.Sprint("value ", i)) }))
	eventually.Check(d.t, func() error {
		rate := evalScript[float64](d.browser, `return import('./dashboard/metrics.js').then(m => Math.max(0, ...m.points.filter(p => p.p99 >= p.p50).map(p => p.received)))`)
		return errorUnless(rate > 100, "no point of the charts has the flood and its latency")
	})

	d.Click("nav a", "Topics")
	d.Click(".branch", "many/")
	d.Expect(".leaf", "00099", "value 99")
	d.Click(".pager button", "Next")
	d.Expect(".leaf", "00100", "value 100")
	if leaves := d.Texts("li li .leaf"); len(leaves) != 100 {
		d.t.Errorf("the second page has %d topics", len(leaves))
	}
	d.Click(".leaf a", "00199")
	d.Expect(".detail", "value 199")
	if top := evalScript[float64](d.browser, `return document.querySelector('.detail').getBoundingClientRect().top`); top < 0 {
		d.t.Errorf("the topic has opened %.0f pixels above the window", -top)
	}
	screenshot(d.browser, "many")
	d.Click(".pager button", "Previous")
	d.Expect(".leaf", "00000", "value 0")
	d.Type("[name=search]", "many/999")
	d.Expect(".leaf", name(99_999), "value 99999")
}

func TestNodeServesThePageWithItsPolicyAndNothingOfTheDemo(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, testcluster.Options{Nodes: 1}).Nodes[0]
	response, err := http.Get(n.URL("/"))
	check(t, err)
	check(t, response.Body.Close())
	if policy := response.Header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'self'") || !strings.Contains(policy, "trusted-types 'none'") {
		t.Errorf("the policy is %q", policy)
	}
	for _, route := range []string{"/demo", "/demo/n1/kill", "/dashboard/demo.css", "/dashboard/"} {
		if code, _ := fetch(t, n, route); code != http.StatusNotFound {
			t.Errorf("%s gets status %d", route, code)
		}
	}
}
