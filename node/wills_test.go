package node_test

import (
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestWillThatWaitsOutItsDelayIsDroppedOnceDenied(t *testing.T) {
	t.Parallel()
	for _, change := range []string{"reload", "restart"} {
		t.Run(change, func(t *testing.T) {
			t.Parallel()
			config, log := newConfig(t, "a"), new(logCapture)
			config.ACLFile = newFile(t, "topic wills/#")
			log.attachTo(t, &config)
			n, ids := start(t, config), []string{"denied", "allowed"}
			for _, id := range ids {
				will := mqtttest.Message("wills/"+id, id)
				will.Properties.WillDelayInterval = 3600
				c := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: id, Version: 5, Persistent: true, Will: &will})
				const withWill = 0x04
				c.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}, ReasonCode: withWill})
				c.ExpectClosed()
			}

			rewrite(t, config.ACLFile, "topic read wills/#", "topic wills/allowed")
			if change == "reload" {
				must(t, n.Reload())
			} else {
				must(t, n.Close())
				n = start(t, config)
			}
			log.await(t, `msg="dropped delayed wills that are no longer allowed" wills=1`)

			watcher := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "watcher", Version: 5})
			watcher.Subscribe(mqtttest.Filter("wills/#"))
			for _, id := range ids { // a clean start cuts the delay short
				mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: id, Version: 5})
			}
			watcher.ExpectPayloads("allowed")
		})
	}
}
