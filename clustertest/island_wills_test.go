package clustertest_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// payloadsByTopic has the payloads that a subscriber has received.
type payloadsByTopic map[string][]string

// receiveUntil receives until the last payload on topic is this one.
func (h payloadsByTopic) receiveUntil(client *mqtttest.Client, topic, payload string) {
	for len(h[topic]) == 0 || h.last(topic) != payload {
		pk := client.Receive()
		h[pk.TopicName] = append(h[pk.TopicName], string(pk.Payload))
	}
}

func (h payloadsByTopic) last(topic string) string {
	if len(h[topic]) == 0 {
		return ""
	}
	return h[topic][len(h[topic])-1]
}

func TestAnIslandPublishesEachWillOnceAndNotAgainAtTheHeal(t *testing.T) {
	t.Parallel()
	c, site, rest := startSite(t, following)
	panel, panelOptions := subscribed(t, site, "panel", "device/#", 1)
	backend, _ := subscribed(t, rest, "backend", "device/#", 1)
	heard := payloadsByTopic{}
	// The majority knows these, and publishes their wills when it declares the node lost.
	known, talker := connectOnline(t, site, withWill("device/known/dropped", 0)), connectOnline(t, site, withWill("device/known/talked", 0))
	connectOnline(t, site, withWill("device/known/killed", 0))

	cutOff(t, c, site)
	known.Close()
	talker.Publish(mqtttest.Retained("device/known/talked", "still online"))
	clean := withWill("device/clean", 0)
	clean.Version, clean.Persistent = 4, false
	for _, device := range []mqtttest.Options{clean, withWill("device/dropped", 0), withWill("device/delayed", 1)} {
		connectOnline(t, site, device).Close()
		heard.receiveUntil(panel, device.ID, "offline")
	}
	heard.receiveUntil(panel, "device/known/dropped", "offline")
	connectOnline(t, site, withWill("device/polite", 0)).Disconnect()
	connectOnline(t, site, withWill("device/back in time", 1800)).Close()
	panel.Disconnect()
	for _, device := range []mqtttest.Options{withWill("device/killed", 0), withWill("device/killed, delayed", 1), withWill("device/killed, back", 0)} {
		connectOnline(t, site, device)
	}

	restartIsland(t, site)
	panel = resume(t, site, panelOptions)
	for _, id := range []string{"device/known/killed", "device/known/talked", "device/killed", "device/killed, delayed", "device/killed, back"} {
		heard.receiveUntil(panel, id, "offline")
	}
	panel.Disconnect()
	connectOnline(t, site, withWill("device/polite", 0)).Disconnect()
	// A DISCONNECT has no answer. It is on disk once a later connect is.
	awaitStatus(t, site, "no connections", func(s api.Status) bool { return s.Connections == 0 })
	mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "later"})
	restartIsland(t, site)
	panel = resume(t, site, panelOptions)
	connectOnline(t, site, withWill("device/rebooted", 0)) // and stays half open
	var back []*mqtttest.Client
	for _, device := range []mqtttest.Options{withWill("device/back in time", 1800), withWill("device/rebooted", 0), withWill("device/killed, back", 0)} {
		back = append(back, connectOnline(t, site, device))
	}
	heard.receiveUntil(panel, "device/killed, back", "online")
	awaitDeclaredLost(t, c, site)

	c.Heal()
	publishEnd(t, c)
	want := payloadsByTopic{
		"device/killed, back": {"online", "offline", "online"},
		"device/rebooted":     {"online", "offline", "online"},
		"device/known/talked": {"online", "still online", "offline"},
		"device/back in time": {"online", "online"},
		"device/polite":       {"online", "online"},
		"end":                 {"end"},
	}
	for _, id := range []string{"known/dropped", "known/killed", "clean", "dropped", "delayed", "killed", "killed, delayed"} {
		want["device/"+id] = []string{"online", "offline"}
	}
	heard.receiveUntil(panel, "end", "end")
	if diff := cmp.Diff(want, heard); diff != "" {
		t.Errorf("on the island (-want +heard):\n%s", diff)
	}
	// "still online" arrives after the majority's will, so the island's must follow it.
	heard, want["device/known/talked"] = payloadsByTopic{}, []string{"online", "offline", "still online", "offline"}
	heard.receiveUntil(backend, "end", "end")
	if diff := cmp.Diff(want, heard); diff != "" {
		t.Errorf("on the majority (-want +heard):\n%s", diff)
	}
	for _, client := range back {
		client.Ping()
	}
	for id := range want {
		if id != "end" {
			expectValue(t, c, id, want.last(id))
		}
	}
}

// The majority has published the will, and the device has outranked that.
func TestADeviceThatDiedWithItsIslandIsOfflineIfTheNodeReturnsWithItsLink(t *testing.T) {
	t.Parallel()
	for _, ack := range []string{"local", "quorum"} {
		t.Run(ack, func(t *testing.T) {
			t.Parallel()
			c, site, rest := startSite(t, following)
			watcher, heard := watch(t, rest, "device/+"), payloadsByTopic{}
			clean := withWill("device/clean", 0)
			clean.Persistent = false
			devices := map[string]*mqtttest.Client{}
			for _, options := range []mqtttest.Options{clean, withWill("device/persistent", 0), withWill("device/delayed", 2)} {
				devices[options.ID] = connectOnline(t, site, options)
			}
			cutOff(t, c, site)
			heard.receiveUntil(watcher, "device/delayed", "offline")
			nextMillisecond(t)
			for id, device := range devices {
				device.Publish(mqtttest.Retained(id, "still online"))
			}
			site.Kill()
			c.Heal()
			site.Start("--ack", ack)
			heard.receiveUntil(watcher, "device/delayed", "still online")
			heard.receiveUntil(watcher, "device/delayed", "offline")
			awaitShipped(t, site)
			want := map[string][]string{}
			for id := range devices {
				want[id] = []string{"online", "offline", "still online", "offline"}
			}
			expectLogged(t, c, want)
		})
	}
}

func TestAWillFromOneIslandDoesNotLeaveADeviceOnAnotherOffline(t *testing.T) {
	t.Parallel()
	c, first, second := startSite(t, following)
	third := c.Running(first, second)[0]
	c.Partition(second)
	third.Kill()
	awaitIsland(t, first)
	awaitIsland(t, second)
	watcher, device := watch(t, first, "device"), movingDevice{options: withWill("device", 0)}
	device.options.Persistent = false
	device.moveTo(t, first)
	device.moveTo(t, second)
	nextMillisecond(t)
	device.left[0].Close() // as late as a keepalive would tell
	watcher.ExpectPayloads("online", "offline")

	third.Start()
	awaitRejoined(t, first)
	c.Heal()
	eventually.Check(t, func() error {
		call := mqtttest.Unique()
		awaitShipped(t, second)
		watcher.Publish(mqtttest.Message("roll call", call))
		return errorUnless(device.answer(t, call), "the device is closed again and again")
	})
	awaitShipped(t, second)
	expectValue(t, c, "device", "online")
}

// The island's log is then longer than the cluster's, so a position that it has used comes again.
func TestASubscriberMissesNothingAfterTheClusterHasDroppedAnIslandsWill(t *testing.T) {
	t.Parallel()
	c, site, rest := startSite(t, following)
	panel := watch(t, site, "#")
	cutOff(t, c, site)
	mqtttest.Connect(t, site.MQTT, withWill("device", 0)).Close()
	panel.ExpectPayloads("offline")
	device := mqtttest.Connect(t, rest.MQTT, withWill("device", 0))
	c.Heal()
	awaitShipped(t, site)
	panel.Subscribe(mqtttest.Filter("nothing")) // a round through the cluster, after which the panel is live
	device.Publish(mqtttest.Message("t", "1"), mqtttest.Message("t", "2"))
	panel.ExpectPayloads("1", "2")
	expectLogged(t, c, map[string][]string{"device": nil})
}
