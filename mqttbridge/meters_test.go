package mqttbridge_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge"
)

func TestSysSendsWhatHasChangedPastAFullWindow(t *testing.T) {
	f := newAutoCommit(t)
	f.SetSysEvery(5 * time.Millisecond)
	c := f.listen(slow(persistent(v5)), nil, "t")
	f.log(at("t", 1), at("t", 2))
	c.ExpectDeliveries(fresh("t1"))
	c.Subscribe(mqtttest.Filter("$SYS/broker/version"), mqtttest.Filter("$SYS/broker/clients/connected"))
	c.ExpectDeliveries(seen{Payload: "braidmq version (devel)", Retain: true}, seen{Payload: "1", Retain: true})
	other := f.connect(transient(v311))
	c.ExpectDeliveries(seen{Payload: "2"})
	other.Disconnect()
	c.ExpectDeliveries(seen{Payload: "1"})
}

func TestOverflowAndLossAreCountedAndAnInboxThatEndsHoldsNothing(t *testing.T) {
	f, o := newAutoCommit(t), slow(persistent(v5))
	c := f.listen(o, nil, "t")
	f.stall(c)
	if hub := f.Load().Hub; hub.Overflows == 0 || hub.Bytes == 0 || hub.Bytes > 2*limits.LiveBytes {
		t.Errorf("the hub stands at %+v, want an inbox that has overflowed and filled again", hub)
	}
	f.prune()
	c.ExpectEnd(0x97)
	f.await(o, isDisconnected)
	if lost := f.Meters().Lost.Load(); lost != flood-perQuota {
		t.Errorf("%d messages count as lost, want %d", lost, flood-perQuota)
	}
	eventually.Check(t, func() error {
		if hub, inflight := f.Load().Hub, f.Meters().Inflight.Load(); hub.Bytes != 0 || inflight != 0 {
			return fmt.Errorf("%d bytes and %d deliveries are left without a connection", hub.Bytes, inflight)
		}
		return nil
	})
}

func TestPublishesThatWaitForTheirRateOrComeTooLateAreCounted(t *testing.T) {
	s := newStepped(t, func(c *mqttbridge.Config) { c.Limits.PublishRate = 1 })
	c := s.connect(persistent(v5))
	for range 3 {
		c.QueueWithID(mqtttest.Message("t", ""))
	}
	s.send(c)
	next[*entry.Publish](s)
	s.Close()
	m, taken := s.Meters(), uint64(len(s.appended)) // one is gone, and the disconnect has come
	if m.Paced.Load() == 0 || m.Skipped.Load() != 3-taken {
		t.Errorf("%d publishes were paced and %d skipped, of 3 of which %d were taken", m.Paced.Load(), m.Skipped.Load(), taken)
	}
}
