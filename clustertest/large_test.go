package clustertest_test

import (
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// A node of the previous release would stop at the first piece.
func TestLargeMessageGoesWholeBesideThePreviousRelease(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Binary: testcluster.PreviousRelease(t)})
	old := c.Leader()
	upgraded := c.Running(old)[0]
	restartAs(upgraded, testcluster.Binary(t))
	c.AwaitSettled()

	subscriber := mqtttest.Connect(t, old.MQTT, mqtttest.Options{ID: "subscriber"})
	subscriber.Subscribe(mqtttest.Filter("t"))
	payload := strings.Repeat("x", 2*limits.WholeBytes)
	mqtttest.Connect(t, upgraded.MQTT, mqtttest.Options{ID: "publisher"}).Publish(mqtttest.Message("t", payload))
	if got := subscriber.Receive().Payload; string(got) != payload {
		t.Errorf("got %d bytes that are not the payload", len(got))
	}
}
