package node_test

import (
	"bytes"
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestMessagesInPiecesKeepTheirPlaceAndOutgrowTheOriginLog(t *testing.T) {
	t.Parallel()
	random := make([]byte, 2*limits.MiB)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	large := mqtttest.Message("t", string(random))
	for _, ack := range []node.AckMode{node.AckQuorum, node.AckLocal} {
		t.Run(string(ack), func(t *testing.T) {
			t.Parallel()
			config := newConfig(t, "a")
			config.Ack, config.OriginLogSize = ack, limits.MiB
			n := start(t, config)
			awaitStatus(t, n, "rules level 2", func(s api.Status) bool { return s.Rules.Level >= ruleset.Level2 })
			subscriber := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "subscriber"})
			subscriber.Subscribe(mqtttest.Filter("t"))

			messages := []packets.Packet{mqtttest.AtQoS0(large), mqtttest.Message("t", "small"), large, mqtttest.AtQoS2(large)}
			publish(t, n, messages[:3]...)
			publish(t, n, messages[3])
			send(t, n, http.MethodPut, "/v1/record?topic=t", string(random)).ok(t)
			for i, want := range append(messages, large) {
				if got := subscriber.Receive().Payload; !bytes.Equal(got, want.Payload) {
					t.Fatalf("message %d has %d bytes that are not its %d", i, len(got), len(want.Payload))
				}
			}
		})
	}
}

func TestPatchMergesIntoALargeValue(t *testing.T) {
	t.Parallel()
	n, filler := start(t, newConfig(t, "a")), string(bytes.Repeat([]byte("x"), 2*limits.PageBytes))
	send(t, n, http.MethodPut, record, `{"a":"`+filler+`"}`).ok(t)
	send(t, n, http.MethodPatch, record, `{"b":1}`).ok(t)
	expectRecord(t, n, `{"a":"`+filler+`","b":1}`)
}
