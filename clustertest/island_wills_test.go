package clustertest_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/mqtttest"
)

// hearing is the payloads that a subscriber has had, by topic.
type hearing map[string][]string

// until receives up to a payload on a topic.
func (h hearing) until(client *mqtttest.Client, topic, payload string) {
	for len(h[topic]) == 0 || h.last(topic) != payload {
		pk := client.Receive()
		h[pk.TopicName] = append(h[pk.TopicName], string(pk.Payload))
	}
}

func (h hearing) last(topic string) string {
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
	heard := hearing{}
	// The majority knows these two, and publishes their wills when it declares the node lost.
	known := announce(t, site, withWill("device/known/dropped", 0))
	announce(t, site, withWill("device/known/killed", 0))

	cutOff(t, c, site)
	known.Close()
	clean := withWill("device/clean", 0)
	clean.Version, clean.Persistent = 4, false
	for _, device := range []mqtttest.Options{clean, withWill("device/dropped", 0), withWill("device/delayed", 1)} {
		announce(t, site, device).Close()
		heard.until(panel, device.ID, "offline")
	}
	heard.until(panel, "device/known/dropped", "offline")
	announce(t, site, withWill("device/polite", 0)).Disconnect()
	announce(t, site, withWill("device/back in time", 1800)).Close()
	panel.Disconnect()
	for _, device := range []mqtttest.Options{withWill("device/killed", 0), withWill("device/killed, delayed", 1), withWill("device/killed, back", 0)} {
		announce(t, site, device)
	}

	restartIsland(t, site)
	panel = resume(t, site, panelOptions)
	for _, id := range []string{"device/known/killed", "device/killed", "device/killed, delayed", "device/killed, back"} {
		heard.until(panel, id, "offline")
	}
	panel.Disconnect()
	announce(t, site, withWill("device/polite", 0)).Disconnect()
	restartIsland(t, site)
	panel = resume(t, site, panelOptions)
	back := []*mqtttest.Client{announce(t, site, withWill("device/killed, back", 0)), announce(t, site, withWill("device/back in time", 1800))}
	heard.until(panel, "device/killed, back", "online")
	awaitDeclaredLost(t, c, site)

	c.Heal()
	publishEnd(t, c)
	want := hearing{
		"device/killed, back": {"online", "offline", "online"},
		"device/back in time": {"online", "online"},
		"device/polite":       {"online", "online"},
		"end":                 {"end"},
	}
	for _, id := range []string{"known/dropped", "known/killed", "clean", "dropped", "delayed", "killed", "killed, delayed"} {
		want["device/"+id] = []string{"online", "offline"}
	}
	heard.until(panel, "end", "end")
	if diff := cmp.Diff(want, heard); diff != "" {
		t.Errorf("on the island (-want +heard):\n%s", diff)
	}
	heard = hearing{}
	heard.until(backend, "end", "end")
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
