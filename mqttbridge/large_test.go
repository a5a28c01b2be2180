package mqttbridge_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func withPayload(topic string, version ident.Version, payload []byte) appended {
	a := at(topic, version)
	a.Op.(*entry.Publish).Payload = payload
	return a
}

// behindALargeMessage returns a subscriber whose next delivery, once it acknowledges first, has a
// payload that is no longer cached.
func behindALargeMessage(f *autoCommit) (c *mqtttest.Client, first packets.Packet, payload []byte) {
	payload = make([]byte, 2*limits.PageBytes+1000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	c = f.listen(slow(persistent(v5)), nil, "t")
	other := f.listen(slow(transient(v5)), nil, "other")
	f.log(at("t", 1), at("other", 2))
	first, _ = c.Expect(packets.Publish), other.Expect(packets.Publish)
	f.log(withPayload("t", 3, payload), withPayload("other", 4, make([]byte, limits.CachedPayloadBytes)), marker("t"))
	return c, first, payload
}

func TestPayloadThatHasLeftTheCacheIsSentFromTheStore(t *testing.T) {
	f := newAutoCommit(t)
	c, first, payload := behindALargeMessage(f)
	c.Ack(first)
	if got := c.Receive().Payload; !bytes.Equal(got, payload) {
		t.Fatalf("got %d bytes that are not the payload's %d", len(got), len(payload))
	}
	c.ExpectPayloads(end)
}

func TestPayloadThatIsDamagedOnDiskIsNeverSentWhole(t *testing.T) {
	f := newAutoCommit(t)
	c, first, payload := behindALargeMessage(f)
	f.store.Damage(string(payload[1000:1020]))
	c.Ack(first)
	if pk, err := c.Await(packets.Publish); err == nil {
		t.Fatalf("got a payload of %d bytes", len(pk.Payload))
	}
}
