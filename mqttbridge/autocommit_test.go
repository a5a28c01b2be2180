package mqttbridge_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge"
	"github.com/braidmq/braidmq/mqttbridge/internal/storetest"
)

// autoCommit is a stepped bridge that commits each entry of its connections at once. The test
// commits the messages and the leader's commands. It can pause a client by giving it a window of one.
type autoCommit struct {
	*stepped
	// committing keeps the commits, and their dispatch, in order.
	committing sync.Mutex
	// holdProgress sends progress and disconnects to held, for the test to commit.
	holdProgress atomic.Bool
	held         chan appended
}

func newAutoCommit(t *testing.T, changes ...func(*mqttbridge.Config)) *autoCommit {
	t.Parallel()
	f := &autoCommit{stepped: newStepped(t, changes...), held: make(chan appended, 10)}
	var pump sync.WaitGroup
	closed := make(chan struct{})
	pump.Go(func() {
		for {
			select {
			case a := <-f.appended:
				f.take(a)
			case <-closed:
				return
			}
		}
	})
	t.Cleanup(func() {
		f.holdProgress.Store(false)
		f.Close()
		close(closed)
		pump.Wait()
	})
	return f
}

func (f *autoCommit) take(a appended) {
	switch a.Op.(type) {
	case *entry.Progress, *entry.Disconnect:
		if f.holdProgress.Load() {
			f.held <- a
			return
		}
	}
	f.log(a)
}

func (f *autoCommit) nextHeld() (a appended) {
	f.t.Helper()
	select {
	case a = <-f.held:
	case <-time.After(eventually.Timeout):
		f.t.Fatal("no progress was appended")
	}
	return a
}

func (f *autoCommit) log(all ...appended) {
	f.committing.Lock()
	defer f.committing.Unlock()
	f.commit(all...)
}

func (f *autoCommit) command(c entry.Command) {
	f.committing.Lock()
	defer f.committing.Unlock()
	f.Applied(f.store.CommitAt(0, c))
}

// ageLog moves commit time on until all that is logged is older than the retention period.
func (f *autoCommit) ageLog() {
	f.committing.Lock()
	defer f.committing.Unlock()
	f.Applied(f.store.CommitAt(f.store.Head().Time+storetest.RetentionMillis, entry.Tick{}))
}

func (f *autoCommit) raiseFloor() {
	f.ageLog()
	f.store.RaiseFloor(f.command)
}

// prune empties the log.
func (f *autoCommit) prune() {
	f.t.Helper()
	f.raiseFloor()
	f.store.SweepAll(f.command)
	if r := f.store.Retention(); r.Trimmed != r.Tail {
		f.t.Fatalf("some of the log is left: %+v", r)
	}
}

func (f *autoCommit) connect(o mqtttest.Options) *mqtttest.Client {
	f.t.Helper()
	return mqtttest.Connect(f.t, f.addr, o)
}

// listen connects and subscribes, with user properties if there are any.
func (f *autoCommit) listen(o mqtttest.Options, user []string, filters ...string) *mqtttest.Client {
	f.t.Helper()
	c := f.connect(o)
	f.subscribe(c, user, filters...)
	return c
}

func (f *autoCommit) subscribe(c *mqtttest.Client, user []string, filters ...string) {
	f.t.Helper()
	ack := c.SubscribeWith(mqtttest.UserProperties(user...), subscriptions(filters)...)
	if slices.Max(ack.ReasonCodes) != 1 {
		f.t.Fatalf("SUBACK has %#x: %s", ack.ReasonCodes, ack.Properties.ReasonString)
	}
}

func subscriptions(filters []string) (all []packets.Subscription) {
	for _, filter := range filters {
		all = append(all, mqtttest.Filter(filter))
	}
	return all
}

// resume connects, and checks braid-lost.
func (f *autoCommit) resume(o mqtttest.Options, lost string) *mqtttest.Client {
	f.t.Helper()
	c := f.connect(o)
	if got := mqtttest.UserProperty(c.Connack, "braid-lost"); got != lost || !c.Connack.SessionPresent {
		f.t.Fatalf("braid-lost is %q, want %q; session present: %t", got, lost, c.Connack.SessionPresent)
	}
	return c
}

// await waits until the stored session is as wanted.
func (f *autoCommit) await(o mqtttest.Options, wanted func(state.Session) bool) {
	f.t.Helper()
	eventually.Check(f.t, func() error {
		s, err := f.store.Session(o.ID)
		if err == nil && !wanted(s) {
			err = fmt.Errorf("the session is %+v", s)
		}
		return err
	})
}

// leave returns once the end of the connection is committed.
func (f *autoCommit) leave(o mqtttest.Options, c *mqtttest.Client) {
	f.t.Helper()
	c.Disconnect()
	f.await(o, isDisconnected)
}

func isDisconnected(s state.Session) bool { return !s.Connected }

func inFlight(n int) func(state.Session) bool {
	return func(s state.Session) bool { return len(s.Inflight) == n }
}

// transient is the options of a session that ends with its connection.
func transient(version byte) mqtttest.Options {
	return mqtttest.Options{ID: mqtttest.Unique(), Version: version}
}

// slow gives a client a window of one.
func slow(o mqtttest.Options) mqtttest.Options {
	o.Properties.ReceiveMaximum = 1
	return o
}

// at is a message whose payload is its topic and its version.
func at(topic string, version ident.Version) appended {
	payload := fmt.Appendf(nil, "%s%d", topic, uint64(version))
	return appended{Entry: entry.Entry{Version: version, Op: &entry.Publish{Topic: topic, QoS: 1, Payload: payload}}}
}

// bulkySize makes four messages fill a page or a quota, and sixteen an inbox.
const (
	bulkySize = 64 * limits.KiB
	perQuota  = storetest.Quota / bulkySize
)

// bulky is count messages on the topic t, numbered from 1.
func bulky(count int) (all []appended) {
	for i := range count {
		a := at("t", ident.Version(i+1))
		p := a.Op.(*entry.Publish)
		p.Payload = fmt.Appendf(nil, "%-*d", bulkySize, i+1)
		all = append(all, a)
	}
	return all
}

// expectNumbered checks that deliveries are the bulky messages from first on, and no others.
func expectNumbered(t *testing.T, deliveries []packets.Packet, first int) {
	t.Helper()
	for i, pk := range deliveries {
		if got := strings.TrimSpace(string(pk.Payload)); got != strconv.Itoa(first+i) {
			t.Fatalf("delivery %d is %q, want %d", i, got, first+i)
		}
	}
}

// end is the payload of a message that is logged after all others.
const end = "end"

func marker(topic string) appended {
	a := at(topic, 1<<40)
	a.Op.(*entry.Publish).Payload = []byte(end)
	return a
}

// untilMarker receives all that comes before the marker.
func untilMarker(c *mqtttest.Client) (deliveries []packets.Packet) {
	for pk := c.Receive(); string(pk.Payload) != end; pk = c.Receive() {
		deliveries = append(deliveries, pk)
	}
	return deliveries
}

// expectCause reads to the DISCONNECT, and returns the deliveries that came before it.
func expectCause(t *testing.T, c *mqtttest.Client, code byte, reason string) []packets.Packet {
	t.Helper()
	deliveries, pk := c.ReceiveToEnd()
	if pk.FixedHeader.Type != packets.Disconnect || pk.ReasonCode != code || !strings.Contains(pk.Properties.ReasonString, reason) {
		t.Fatalf("ended with code %#x and %q, want %#x and %q", pk.ReasonCode, pk.Properties.ReasonString, code, reason)
	}
	return deliveries
}
