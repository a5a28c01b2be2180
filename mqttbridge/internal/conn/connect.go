package conn

import (
	"bytes"
	"crypto/rand"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/time/rate"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/source"
	"github.com/braidmq/braidmq/mqttbridge/internal/sys"
)

const (
	// connectPacketWait is how long a client has to send its CONNECT.
	connectPacketWait = 10 * time.Second
	// firstWindow is how many deliveries may be in flight at first to a client that has not said
	// how many it can take. Small libraries are written for this number, which is Mosquitto's.
	firstWindow = 20
)

var errClientLeft = errors.New("the client left")

// overClientsMaximum ends a connection whose client cannot take a packet that it must get.
func overClientsMaximum(packet string) packets.Code {
	return codec.WithReason(packets.ErrPacketTooLarge, "the "+packet+" is over the client's Maximum Packet Size: raise that")
}

// connect reads the CONNECT and takes the session. The writer that it returns
// has the CONNACK in its buffer.
func (c *conn) connect() (*reader, *writer, error) {
	c.input.allow(connectPacketWait, 0)
	pk, err := c.read()
	if c.encode = codec.NewWriter(pk); err != nil {
		return nil, nil, err
	}
	arrived := time.Now()
	c.Meters.Connects.Add(1)
	c.Meters.In.Packets.Add(1)
	welcome := codec.Connack{MaxPacketSize: c.MaxPacketSize}
	if c.client = strings.Clone(pk.Connect.ClientIdentifier); c.client == "" {
		c.client = "braid-" + rand.Text()
		welcome.AssignedID = c.client
	}
	if err := c.admit(pk); err != nil {
		return nil, nil, err
	}
	keepalive := time.Duration(pk.Connect.Keepalive) * time.Second
	// Before MQTT 5 a client cannot be told, and would be cut off for keeping its word.
	if c.MaxKeepalive > 0 && c.encode.Version == codec.V5 && (keepalive == 0 || keepalive > c.MaxKeepalive) {
		keepalive, welcome.Keepalive = c.MaxKeepalive, uint16(c.MaxKeepalive/time.Second)
	}
	if c.terms, err = termsOf(pk.Properties.User, c.client); err != nil {
		return nil, nil, cannot(err.Error())
	}
	op := connectOp(pk)
	op.User = c.pass.User
	if err := c.checkWill(op); err != nil {
		return nil, nil, err
	}
	if c.terms.producer != "" {
		op.Producer = &entry.ProducerConnect{Name: c.terms.producer, Instance: c.terms.instance}
		welcome.Written = new(state.LastWrite)
	}
	if !c.encode.Fits(welcome) { // A connect that is sure to be refused must not take the session from anyone.
		return nil, nil, overClientsMaximum("CONNACK")
	}
	op.SurvivesCutOff, c.will, c.willDelay = c.LocalAck, op.Will, op.WillDelay
	r := &reader{conn: c, bridge: pk.Bridge, began: time.Now(), farewell: entry.Disconnect{Expiry: op.Expiry}}
	r.numbering.Producer = c.terms.producer
	if n := c.Limits.PublishRate; n > 0 {
		r.pace = rate.NewLimiter(rate.Limit(n), n)
	}
	about := session.Connection{Client: c.client, Window: limits.Window, Persistent: op.Expiry != entry.WithConnection, Commits: c.terms.commits}
	if c.pass.Restricted() {
		about.MayRead = c.pass.MayRead
	}
	if asked := int(pk.Properties.ReceiveMaximum); asked > 0 {
		about.Window = min(about.Window, asked)
	} else if c.terms.commits == nil {
		about.FirstWindow, c.desk.defersAcks = firstWindow, true
	}

	c.input.release()
	events, err := c.takeSession(op)
	if errors.Is(err, errClientLeft) {
		// It is too late for the session, which its QoS 0 publishes do not need.
		c.end(err)
		_ = r.run() // ends as the client has
	}
	if err != nil {
		return nil, nil, err
	}
	c.Meters.Connect.Since(arrived)
	connected := events[0].Change.(state.Connected)
	welcome.SessionPresent, about.Since = connected.Resumed, events[0].At
	if err := c.completeWelcome(&welcome, connected); err != nil {
		c.inbox.Close()
		c.withdraw(op, err)
		return nil, nil, err
	}
	if welcome.Lost > 0 {
		_, _ = c.probe() // the reader will meet any error again
		r.lost, r.pipelined = welcome.Lost, c.input.received
	}
	c.inbox.Resume(connected)
	c.input.allow(0, keepalive*3/2)
	r.unreleased.resume(connected.Unreleased)
	for _, sub := range connected.Subscriptions {
		r.roster.add(sub.Pattern, &c.Meters)
	}
	w := &writer{conn: c, source: source.Source{Cluster: c.Store, Carried: connected.Trimmed}, untold: connected.Session.CarriedOver.Lost - r.lost}
	about.Sites, about.Dropped = w.source.Site, &c.Meters.Dropped
	w.session = session.New(about, connected.Session, connected.Subscriptions)
	if about.Persistent {
		w.source.Carried = math.MaxUint64
	}
	r.writer = w
	w.out = c.encode.Connack(w.out, welcome)
	w.mu.Lock() // against the timers that these start
	defer w.mu.Unlock()
	w.subscribeSys(connected.Subscriptions, (*sys.Feed).Resume)
	w.handle(events[1:])
	c.provisional = w.source.Fork != nil
	return r, w, nil
}

// completeWelcome adds what the CONNACK says about the session, and fails if the client cannot take that.
// A count of losses that it leaves out stays with the session, for a later CONNACK.
func (c *conn) completeWelcome(welcome *codec.Connack, connected state.Connected) error {
	if c.terms.producer != "" {
		welcome.Written = &connected.Written
	}
	if c.encode.Version == codec.V5 {
		welcome.Lost = connected.Session.CarriedOver.Lost
	}
	if c.terms.commits != nil { // Such a client relies on being told of its losses.
		welcome.Generation = c.Log.Generation()
		for _, sub := range connected.Subscriptions {
			welcome.Filters = append(welcome.Filters, sub.Pattern)
		}
	} else if !c.encode.Fits(*welcome) {
		welcome.Lost = 0
	}
	if !c.encode.Fits(*welcome) {
		return overClientsMaximum("CONNACK")
	}
	return nil
}

// connectOp copies what it keeps, so that the rest of the packet is not kept with it.
func connectOp(pk *codec.Packet) *entry.Connect {
	op := &entry.Connect{Clean: pk.Connect.Clean, Expiry: entry.Expiry(pk.Properties.SessionExpiryInterval)}
	if codec.Version(pk.ProtocolVersion) != codec.V5 && !op.Clean {
		op.Expiry = entry.Never
	}
	if will := pk.Message; pk.Connect.WillFlag {
		will.Topic, will.Properties, will.Payload = strings.Clone(will.Topic), bytes.Clone(will.Properties), bytes.Clone(will.Payload)
		op.Will, op.WillDelay = &will, entry.Expiry(pk.Connect.WillProperties.WillDelayInterval)
	}
	return op
}

func (c *conn) refuse(cause error) {
	c.end(cause)
	c.Meters.Refused[departure(readFailure(cause))].Add(1)
	c.logEnd("refused a connection", cause)
	if code := (packets.Code{}); errors.As(cause, &code) {
		c.input.linger()
		n, _ := c.socket.Write(c.encode.Refuse(nil, code)) // the client may be gone already
		c.Meters.Out.Bytes.Add(n)
		c.Meters.Out.Packets.Add(c.encode.TakeCount())
		c.closeWrite()
		c.drain()
	}
}
