package entry

import (
	"math"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/wire"
)

// Expiry is how many seconds a session asks to outlive its connection.
type Expiry uint32

// The two ends of Expiry.
const (
	WithConnection Expiry = 0
	Never          Expiry = math.MaxUint32
)

// Connect gives the client's session to the entry's epoch.
type Connect struct {
	// Previous is the session's epoch as the origin last saw it. The connect
	// applies only if that still holds, so a stale one cannot wipe a newer session.
	Previous ident.Epoch
	Clean    bool
	Expiry   Expiry
}

func (*Connect) kind() kind { return kindConnect }

func (c *Connect) append(b []byte) []byte {
	b = wire.AppendFlags(b, c.Clean)
	b = AppendStamp(b, ident.Stamp(c.Previous))
	return wire.AppendUint(b, c.Expiry)
}

func (c *Connect) read(r *wire.Reader) {
	r.Flags(&c.Clean)
	c.Previous = ident.Epoch(ReadStamp(r))
	c.Expiry = wire.Uint[Expiry](r)
}

// RetainHandling says when a subscription is sent retained values.
type RetainHandling uint8

// The values are MQTT's.
const (
	SendRetained      RetainHandling = 0
	SendRetainedIfNew RetainHandling = 1
	SendNoRetained    RetainHandling = 2
)

// SubscriptionID is an MQTT 5 subscription identifier. Zero means none.
type SubscriptionID uint32

// Filter is a topic filter with the options that the client asked for.
type Filter struct {
	Pattern           string
	QoS               ident.QoS
	NoLocal           bool
	RetainAsPublished bool
	RetainHandling    RetainHandling
	ID                SubscriptionID
}

// Append appends the encoding of f.
func (f Filter) Append(b []byte) []byte {
	b = wire.AppendFlags(b, f.NoLocal, f.RetainAsPublished)
	b = wire.AppendBytes(b, f.Pattern)
	b = wire.AppendUint(b, f.QoS)
	b = wire.AppendUint(b, f.RetainHandling)
	return wire.AppendUint(b, f.ID)
}

// ReadFilter reverses Filter.Append.
func ReadFilter(r *wire.Reader) Filter {
	var f Filter
	r.Flags(&f.NoLocal, &f.RetainAsPublished)
	f.Pattern = r.Text()
	f.QoS = wire.Uint[ident.QoS](r)
	f.RetainHandling = wire.Uint[RetainHandling](r)
	f.ID = wire.Uint[SubscriptionID](r)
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

// Disconnect ends the entry's connection.
type Disconnect struct {
	Expiry Expiry
	// Progress is nil if the connection never began to deliver.
	Progress *Progress
}

func (*Disconnect) kind() kind { return kindDisconnect }

func (d *Disconnect) append(b []byte) []byte {
	b = wire.AppendFlags(b, d.Progress != nil)
	b = wire.AppendUint(b, d.Expiry)
	if d.Progress != nil {
		b = d.Progress.append(b)
	}
	return b
}

func (d *Disconnect) read(r *wire.Reader) {
	var hasProgress bool
	r.Flags(&hasProgress)
	d.Expiry = wire.Uint[Expiry](r)
	if hasProgress {
		d.Progress = new(Progress)
		d.Progress.read(r)
	}
}
