package entry

import (
	"errors"
	"math"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Expiry is an interval in seconds: a message expiry interval, a session expiry interval or a will delay.
type Expiry uint32

// A session ends together with its connection at the lowest Expiry, and never at the highest.
const (
	WithConnection Expiry = 0
	Never          Expiry = math.MaxUint32
)

// After returns the end of an interval that begins at t.
func (e Expiry) After(t ident.RunTime) ident.RunTime { return t + ident.RunTime(e)*1000 }

// Evict asks the connection Holder to end, because another wants its session. A takeover writes it first, so that the
// old connection's last progress and its client's DISCONNECT precede the Connect in the log. Only if the old
// connection stays silent does the Connect itself end it.
type Evict struct{ Holder ident.Epoch }

func (*Evict) kind() kind               { return kindEvict }
func (e *Evict) append(b []byte) []byte { return AppendEpoch(b, e.Holder) }
func (e *Evict) read(r *wire.Reader)    { e.Holder = ReadEpoch(r) }

// Connect gives the client's session to the entry's connection.
type Connect struct {
	// Previous is the session's epoch as the origin last saw it. The connect applies only if that is still current.
	Previous ident.Epoch
	// Clean is MQTT's Clean Start.
	Clean bool
	// SurvivesCutOff means that the connection goes on if its node is cut off and becomes an island. AcceptedOnIsland
	// means that an island has sent the CONNACK without waiting for the cluster.
	SurvivesCutOff, AcceptedOnIsland bool
	Expiry                           Expiry
	// User is the owner of the session and of the producer from now on, or "" for nobody.
	User string
	// Producer is nil unless the client is a numbered producer.
	Producer *ProducerConnect
	// Will, if not nil, is published WillDelay after the connection ends.
	Will      *Publish
	WillDelay Expiry
}

func (*Connect) kind() kind { return kindConnect }

func (c *Connect) append(b []byte) []byte {
	b = wire.AppendFlags(b, c.Clean, c.Will != nil, c.SurvivesCutOff, c.AcceptedOnIsland, c.Producer != nil, c.User != "")
	b = AppendEpoch(b, c.Previous)
	b = wire.AppendUint(b, c.Expiry)
	if c.User != "" {
		b = wire.AppendBytes(b, c.User)
	}
	if c.Producer != nil {
		b = c.Producer.append(b)
	}
	if c.Will != nil {
		b = c.Will.append(wire.AppendUint(b, c.WillDelay))
	}
	return b
}

func (c *Connect) read(r *wire.Reader) {
	var hasWill, hasProducer, hasUser bool
	r.Flags(&c.Clean, &hasWill, &c.SurvivesCutOff, &c.AcceptedOnIsland, &hasProducer, &hasUser)
	c.Previous = ReadEpoch(r)
	c.Expiry = wire.Uint[Expiry](r)
	if hasUser {
		c.User = r.Text()
	}
	if hasProducer {
		c.Producer = readProducerConnect(r)
	}
	if hasWill {
		c.WillDelay, c.Will = wire.Uint[Expiry](r), new(Publish)
		c.Will.read(r)
	}
}

// RetainHandling says when a subscription is sent retained values.
type RetainHandling uint8

// These are the values of MQTT 5's Retain Handling option.
const (
	SendRetained      RetainHandling = 0
	SendRetainedIfNew RetainHandling = 1
	SendNoRetained    RetainHandling = 2
)

// SubscriptionID is an MQTT 5 subscription identifier. Zero means none.
type SubscriptionID uint32

// Filter is a topic filter with the subscription options that the client asked for.
type Filter struct {
	// Pattern is the filter as the client wrote it, with any $share/name/ prefix.
	Pattern           string
	QoS               ident.QoS
	NoLocal           bool
	RetainAsPublished bool
	RetainHandling    RetainHandling
	ID                SubscriptionID
	// Ordered asks a shared group to keep each topic on one member at a time.
	Ordered bool
	// Meta asks for a token and a version with each delivery. SkipLate asks not to be sent late messages.
	Meta, SkipLate bool
	// WantsPastLosses asks to be told of the messages that a shared group lost before this subscribe.
	WantsPastLosses bool
	// Replay is set only in a Subscribe. The stored subscription has a Scan instead.
	Replay *Replay
}

// Append appends the encoding of f.
func (f Filter) Append(b []byte) []byte {
	b = wire.AppendFlags(b, f.NoLocal, f.RetainAsPublished, f.Ordered, f.Meta, f.SkipLate, f.Replay != nil, f.WantsPastLosses)
	b = wire.AppendBytes(b, f.Pattern)
	b = wire.AppendUint(b, f.QoS)
	b = wire.AppendUint(b, f.RetainHandling)
	b = wire.AppendUint(b, f.ID)
	if f.Replay != nil {
		b = f.Replay.append(b)
	}
	return b
}

// ReadFilter reverses Filter.Append.
func ReadFilter(r *wire.Reader) Filter {
	var f Filter
	var hasReplay bool
	r.Flags(&f.NoLocal, &f.RetainAsPublished, &f.Ordered, &f.Meta, &f.SkipLate, &hasReplay, &f.WantsPastLosses)
	f.Pattern = r.Text()
	f.QoS = wire.UpTo(r, maxQoS)
	f.RetainHandling = wire.UpTo(r, SendNoRetained)
	f.ID = wire.Uint[SubscriptionID](r)
	if hasReplay {
		f.Replay = readReplay(r)
	}
	return f
}

// Subscribe adds subscriptions, or changes their options.
type Subscribe struct{ Filters []Filter }

func (*Subscribe) kind() kind               { return kindSubscribe }
func (s *Subscribe) append(b []byte) []byte { return wire.AppendList(b, s.Filters, Filter.Append) }
func (s *Subscribe) read(r *wire.Reader)    { s.Filters = wire.List(r, ReadFilter) }

// Unsubscribe removes subscriptions.
type Unsubscribe struct{ Patterns []string }

func (*Unsubscribe) kind() kind            { return kindUnsubscribe }
func (u *Unsubscribe) read(r *wire.Reader) { u.Patterns = wire.List(r, (*wire.Reader).Text) }

func (u *Unsubscribe) append(b []byte) []byte {
	return wire.AppendList(b, u.Patterns, func(p string, b []byte) []byte { return wire.AppendBytes(b, p) })
}

// ProducerConnect makes a connection the only one of a state.Producer.
type ProducerConnect struct {
	// Name identifies the producer, and Instance one run of its program.
	Name, Instance string
	// Previous is to the producer what Connect.Previous is to the session.
	Previous ident.Epoch
}

func (p *ProducerConnect) append(b []byte) []byte {
	return AppendEpoch(wire.AppendBytes(wire.AppendBytes(b, p.Name), p.Instance), p.Previous)
}

func readProducerConnect(r *wire.Reader) *ProducerConnect {
	return &ProducerConnect{Name: r.Text(), Instance: r.Text(), Previous: ReadEpoch(r)}
}

// Disconnect ends the entry's connection.
type Disconnect struct {
	// Expiry replaces the session expiry interval of the Connect.
	Expiry Expiry
	// DropWill discards the will, as after a normal DISCONNECT.
	DropWill bool
	// Withdrawn means that the client never got a successful CONNACK, because it was refused or had gone.
	Withdrawn bool
	// RetiresProducer deletes the connection's numbered producer.
	RetiresProducer bool
	Reason          DisconnectReason
	// Progress is the connection's last progress, or nil if it never began to deliver.
	Progress *Progress
}

func (*Disconnect) kind() kind { return kindDisconnect }

func (d *Disconnect) append(b []byte) []byte {
	b = wire.AppendFlags(b, d.Progress != nil, d.DropWill, d.Withdrawn, d.RetiresProducer, d.Reason != 0)
	b = wire.AppendUint(b, d.Expiry)
	if d.Reason != 0 {
		b = wire.AppendUint(b, d.Reason)
	}
	if d.Progress != nil {
		b = d.Progress.append(b)
	}
	return b
}

func (d *Disconnect) read(r *wire.Reader) {
	var hasProgress, hasReason bool
	r.Flags(&hasProgress, &d.DropWill, &d.Withdrawn, &d.RetiresProducer, &hasReason)
	d.Expiry = wire.Uint[Expiry](r)
	if hasReason {
		d.Reason = ReadDisconnectReason(r)
	}
	if hasProgress {
		d.Progress = new(Progress)
		d.Progress.read(r)
	}
}

// DisconnectReason tells operators why a connection ended. No rule of apply depends on it. Zero means none.
type DisconnectReason uint8

// These numbers are stored.
const (
	// Disconnected means that the client sent a DISCONNECT, and Dropped that its socket closed without one.
	Disconnected DisconnectReason = 1
	Dropped      DisconnectReason = 2
	TimedOut     DisconnectReason = 3
	TakenOver    DisconnectReason = 4
	// With NotAllowed, OverLimit and Rejected, the node closed it for the client's rights, a limit, or another error.
	NotAllowed DisconnectReason = 5
	OverLimit  DisconnectReason = 6
	Rejected   DisconnectReason = 7
	// With NodeStopped and NodeUnavailable, the node closed it because of its own state. With NodeLost, the cluster
	// ended it because its origin was declared lost or sealed.
	NodeStopped     DisconnectReason = 8
	NodeUnavailable DisconnectReason = 9
	NodeLost        DisconnectReason = 10
)

// String returns the name that the HTTP API uses.
func (d DisconnectReason) String() string {
	return [...]string{
		Disconnected: "disconnected", Dropped: "dropped", TimedOut: "timed-out", TakenOver: "taken-over",
		NotAllowed: "not-allowed", OverLimit: "over-limit", Rejected: "rejected",
		NodeStopped: "node-stopped", NodeUnavailable: "node-unavailable", NodeLost: "node-lost",
	}[d]
}

// ReadDisconnectReason reads a reason. It refuses zero, which is never written.
func ReadDisconnectReason(r *wire.Reader) DisconnectReason {
	d := wire.UpTo(r, NodeLost)
	if d == 0 {
		r.Fail(errors.New("a departure has no cause"))
	}
	return d
}

// DropWill discards the will of the connection Of, if that is still the session's latest. Any node whose ACL denies that
// will may append it. It needs rules level 2.
type DropWill struct{ Of ident.Epoch }

func (*DropWill) kind() kind               { return kindDropWill }
func (d *DropWill) append(b []byte) []byte { return AppendEpoch(b, d.Of) }
func (d *DropWill) read(r *wire.Reader)    { d.Of = ReadEpoch(r) }
