package entry

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// RequestHash is a hash of a replay's options, which tells a repeated request from a new one. Zero means no replay.
type RequestHash uint32

// Start says where a Replay begins.
type Start uint8

// These numbers are stored.
const (
	FromEarliest Start = 0
	FromToken    Start = 1
	FromTime     Start = 2
	// FromAgo takes Replay.Time as a duration, and begins that long before the commit time.
	FromAgo Start = 3
)

// Replay asks for earlier messages to be sent before the live ones.
type Replay struct {
	RequestHash RequestHash
	Start       Start
	Token       token.Token
	Time        ident.CommitTime
	// Last, if not zero, limits the replay to that many of the newest messages of each topic.
	Last token.Count
}

func (p *Replay) append(b []byte) []byte {
	b = p.Token.Append(wire.AppendUint(wire.AppendUint(b, p.RequestHash), p.Start))
	return wire.AppendUint(wire.AppendUint(b, p.Time), p.Last)
}

func readReplay(r *wire.Reader) *Replay {
	return &Replay{
		RequestHash: wire.Uint[RequestHash](r), Start: wire.UpTo(r, FromAgo), Token: token.Read(r),
		Time: wire.Uint[ident.CommitTime](r), Last: wire.UpTo(r, token.MaxLast),
	}
}

// Scan is what a new subscription is sent before its live messages, and how far that has got: the retained values in
// topic order, or a replay. The session's stream pauses at the position At for it. Positions choose a replay's
// messages, and versions only sort them, so a late message that is committed meanwhile lies above At and comes live.
type Scan struct {
	// SubscribeVersion names the subscribe, so that the progress of an earlier scan cannot finish this one.
	SubscribeVersion ident.Version
	// At is the last position before that subscribe.
	At ident.Position
	// After is the last topic whose retained value has been sent or skipped.
	After string
	// Pending means that the scan is not finished.
	Pending bool

	// Replays means that Token, not After, says what is left. Subscriptions with the same SubscribeVersion and
	// RequestHash share one such scan.
	Replays     bool
	RequestHash RequestHash
	Token       token.Token
	// Since is the commit time at which a replay by time begins. The first read turns it into a position in Token.
	Since ident.CommitTime
}

// Append appends the encoding of s.
func (s Scan) Append(b []byte) []byte {
	b = wire.AppendFlags(b, s.Pending, s.Replays)
	b = wire.AppendWord(b, s.SubscribeVersion)
	b = wire.AppendUint(b, s.At)
	b = wire.AppendBytes(b, s.After)
	if s.Replays {
		b = wire.AppendUint(s.Token.Append(wire.AppendUint(b, s.RequestHash)), s.Since)
	}
	return b
}

// ReadScan reverses Scan.Append.
func ReadScan(r *wire.Reader) Scan {
	var s Scan
	r.Flags(&s.Pending, &s.Replays)
	s.SubscribeVersion = wire.Word[ident.Version](r)
	s.At = wire.Uint[ident.Position](r)
	s.After = r.Text()
	if s.Replays {
		s.RequestHash, s.Token, s.Since = wire.Uint[RequestHash](r), token.Read(r), wire.Uint[ident.CommitTime](r)
	}
	return s
}

// ScanProgress is the scan of the subscription to Pattern.
type ScanProgress struct {
	Pattern string
	Scan    Scan
}

// Meta is the part of a delivery's metadata that the message itself lacks. Only a Filter with Meta set gets it.
type Meta struct {
	// Token resumes after this delivery.
	Token token.Token
	// Replayed means that the delivery is part of a replay.
	Replayed bool
}
