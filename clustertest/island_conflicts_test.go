package clustertest_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// nextMillisecond makes the next write on any node newer than those before it.
func nextMillisecond(t *testing.T) {
	t.Helper()
	now := time.Now().UnixMilli()
	eventually.Check(t, func() error { return errorUnless(time.Now().UnixMilli() > now, "the clock stands still") })
}

// dashboards show the last value that they have heard, at QoS 0.
type dashboards map[string]dashboard

type dashboard struct {
	*mqtttest.Client
	heard payloadsByTopic
}

func (d dashboards) open(t *testing.T, n *testcluster.Node, name, filter string) {
	t.Helper()
	for _, persistent := range []bool{false, true} {
		id := fmt.Sprintf("%s (persistent: %t)", name, persistent)
		d[id] = dashboard{mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: id, Persistent: persistent}), payloadsByTopic{}}
		d[id].Subscribe(packets.Subscription{Filter: filter}, mqtttest.Filter("end"))
	}
}

// expectValues checks the records, and what the dashboards show. An empty value is none.
func (d dashboards) expectValues(t *testing.T, c *testcluster.Cluster, want map[string]string) {
	t.Helper()
	publishEnd(t, c)
	for id, panel := range d {
		heard := panel.heard
		delete(heard, "end")
		heard.receiveUntil(panel.Client, "end", "end")
		for topic, value := range want {
			if heard.last(topic) != value {
				t.Errorf("%s has heard %q on %s, want %q last", id, heard[topic], topic, value)
			}
		}
	}
	for topic, value := range want {
		if value != "" {
			expectValue(t, c, topic, value)
		} else if code, body := fetch(t, c.Nodes[0], "/v1/record?topic="+url.QueryEscape(topic)); code != http.StatusNotFound {
			t.Errorf("%s has a value: %d %s", topic, code, body)
		}
	}
}

// words lists every word of these letters, up to a length.
func words(letters string, length int) []string {
	all := strings.Split(letters, "")
	for i := 0; len(all[i]) < length; i++ {
		for _, letter := range letters {
			all = append(all, all[i]+string(letter))
		}
	}
	return all
}

// Each topic is named after its writes: the site's put or delete (S, s), or the majority's (M, m).
func TestTheNewestValueWinsWhenBothSidesWriteTheSameTopics(t *testing.T) {
	t.Parallel()
	const length = 3
	c, site, rest := startSite(t, following)
	panels, want, history := dashboards{}, map[string]string{}, map[string][]string{}
	panels.open(t, site, "site", "t/+")
	panels.open(t, rest, "majority", "t/+")
	historian, _ := subscribed(t, site, "historian", "t/+", 1)
	device, office := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"}), mqtttest.Connect(t, rest.MQTT, mqtttest.Options{ID: "office"})

	cutOff(t, c, site)
	for step := range length {
		for _, word := range slices.DeleteFunc(words("SsMm", length), func(word string) bool { return len(word) <= step }) {
			topic, write, writer, value := "t/"+word, word[step], office, ""
			if write == 'S' || write == 's' {
				writer = device
			}
			if write == 'S' || write == 'M' {
				value = word[:step+1]
			}
			writer.Publish(mqtttest.Retained(topic, value))
			want[topic], history[topic] = value, append(history[topic], value)
		}
		nextMillisecond(t)
		panels.open(t, site, fmt.Sprint("opened after write ", step), "t/+")
	}

	c.Heal()
	panels.expectValues(t, c, want)
	expectLogged(t, c, history)
	heard := payloadsByTopic{}
	heard.receiveUntil(historian, "end", "end")
	for topic, values := range history {
		if !slices.Equal(slices.Sorted(slices.Values(heard[topic])), slices.Sorted(slices.Values(values))) {
			t.Errorf("at QoS 1 %s gave %q, want each of %q once", topic, heard[topic], values)
		}
	}
}

// movingDevice is a device that moves between nodes. It has a will, and publishes "online" after each connect.
type movingDevice struct {
	options mqtttest.Options
	// route is the side (Site or Majority) that it is on before the cut, or "-", and then each that it goes to.
	route string
	// hangsUp means that a node sees it leave. Otherwise it leaves half-open connections behind.
	hangsUp bool
	node    *testcluster.Node
	client  *mqtttest.Client
	left    []*mqtttest.Client
}

func (d *movingDevice) moveTo(t *testing.T, n *testcluster.Node) {
	t.Helper()
	if d.client != nil && d.hangsUp {
		d.client.Close()
	} else if d.client != nil {
		d.left = append(d.left, d.client)
	}
	d.node, d.client = n, connectOnline(t, n, d.options)
	d.client.Subscribe(mqtttest.Filter("roll call"))
}

// answer waits for a roll call. It reports false if it had to connect again instead.
func (d *movingDevice) answer(t *testing.T, call string) bool {
	t.Helper()
	for {
		pk, err := d.client.Await(packets.Publish)
		if err != nil {
			d.moveTo(t, d.node)
			return false
		}
		if d.client.Ack(pk); string(pk.Payload) == call {
			return true
		}
	}
}

func movingDevices() (all []*movingDevice) {
	for _, route := range []string{"SM", "MS", "SMS", "MSM", "-SM", "-MS", "S", "M", "SS", "-S"} {
		for _, persistent := range []bool{false, true} {
			for _, hangsUp := range []bool{false, true} {
				options := withWill(fmt.Sprintf("device/%s persistent=%t hangsUp=%t", route, persistent, hangsUp), 0)
				options.Persistent = persistent
				all = append(all, &movingDevice{options: options, route: route, hangsUp: hangsUp})
			}
		}
	}
	return all
}

func TestADeviceThatRoamedBetweenTheSidesEndsWithOneSessionAndATrueStatus(t *testing.T) {
	t.Parallel()
	for name, declaredLost := range map[string]bool{"short cut": false, "long cut": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, site, rest := startSite(t, following)
			panels, devices := dashboards{}, movingDevices()
			panels.open(t, site, "site", "device/+")
			panels.open(t, rest, "majority", "device/+")
			office := mqtttest.Connect(t, rest.MQTT, mqtttest.Options{ID: "office"})
			talker := connectOnline(t, site, withWill("device/talker", 0))
			for step := range 3 {
				for _, d := range devices {
					if step < len(d.route) && d.route[step] != '-' {
						d.moveTo(t, map[byte]*testcluster.Node{'S': site, 'M': rest}[d.route[step]])
					}
				}
				if nextMillisecond(t); step == 0 {
					cutOff(t, c, site)
				}
			}
			if declaredLost {
				awaitDeclaredLost(t, c, site)
			}
			// This outranks a will from the majority, and the device will not connect again.
			talker.Publish(mqtttest.Retained("device/talker", "still online"))

			c.Heal()
			// A connection that hears the first call has outlasted the heal. The others connect again, for good.
			for _, call := range []string{"first", "second"} {
				awaitShipped(t, site, rest)
				office.Publish(mqtttest.Message("roll call", call))
				for _, d := range devices {
					if !d.answer(t, call) && (call == "second" || d.node == rest) {
						t.Errorf("%s was closed before the %s call", d.options.ID, call)
					}
				}
			}
			want := map[string]string{}
			for _, d := range devices {
				for _, stale := range d.left {
					stale.ExpectClosed()
				}
				want[d.options.ID] = "online"
			}
			panels.expectValues(t, c, want)

			// Each still has its will.
			office.Disconnect()
			talker.Close()
			want["device/talker"] = "offline"
			for _, d := range devices {
				d.client.Close()
				want[d.options.ID] = "offline"
			}
			for _, n := range []*testcluster.Node{site, rest} {
				awaitStatus(t, n, "only its dashboards connected", func(s api.Status) bool { return s.Connections == len(panels)/2 })
			}
			panels.expectValues(t, c, want)
		})
	}
}

func TestWhatWasLeftUnacknowledgedOnAnIslandComesAgainAfterTheHeal(t *testing.T) {
	t.Parallel()
	c, site, rest := startSite(t, following)
	stayer, stayerOptions := subscribed(t, site, "stayer", "t/site", 1)
	roamer, roamerOptions := subscribed(t, rest, "roamer", "t/+", 1)
	cutOff(t, c, site)
	leaveUnacknowledged := func(client *mqtttest.Client, payload string) (id uint16) {
		t.Helper()
		defer client.Disconnect()
		return client.ExpectDeliveries(mqtttest.Delivery{Payload: payload, QoS: 1})[0].PacketID
	}
	// Both sides count the roamer's packet ids from the same one.
	mqtttest.Connect(t, rest.MQTT, mqtttest.Options{ID: "office"}).Publish(mqtttest.Message("t/office", "majority"))
	leaveUnacknowledged(roamer, "majority")
	roamer = resume(t, site, roamerOptions)
	mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Message("t/site", "island"))
	leaveUnacknowledged(roamer, "island")
	id := leaveUnacknowledged(stayer, "island")

	c.Heal()
	publishEnd(t, c)
	resume(t, site, roamerOptions).ExpectPayloads("majority", "island", "end")
	again := resume(t, rest, stayerOptions).ExpectDeliveries(mqtttest.Delivery{Payload: "island", QoS: 1, Dup: true}, mqtttest.Delivery{Payload: "end", QoS: 1})
	if again[0].PacketID != id {
		t.Errorf("the message came again under id %d, want %d", again[0].PacketID, id)
	}
}
