package entry

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// RequestHash is a hash of the words in which a replay was asked for. It is never zero.
type RequestHash uint32

// Start says which of a Replay's fields is its lower end.
type Start uint8

// These numbers are stored.
const (
	FromEarliest Start = 0
	FromToken    Start = 1
	FromTime     Start = 2
	// FromAgo counts Time back from the commit time.
	FromAgo Start = 3
)

// Replay asks for history ahead of live messages.
type Replay struct {
	RequestHash RequestHash
	Start       Start
	Token       token.Token
	Time        ident.CommitTime
	// Last, if not zero, keeps only the newest messages of each topic.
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

// Scan is what a subscription is sent at its own place in the log: the retained
// values in topic order, or a replay.
type Scan struct {
	// Round is the version of the subscribe that asked for the scan. It keeps
	// progress in an earlier scan from finishing a later one.
	Round ident.Version
	// At is that place. The scan is sent once the backlog up to it is.
	At ident.Position
	// After is the last topic dealt with.
	After   string
	Pending bool

	// Replays means that Token says what is left, up to At. The subscriptions of one
	// Round and Wording have one such scan between them.
	Replays     bool
	RequestHash RequestHash
	Token       token.Token
	// Since, until the first read has looked it up, is the commit time to start from.
	Since ident.CommitTime
}

// Append appends the encoding of s.
func (s Scan) Append(b []byte) []byte {
	b = wire.AppendFlags(b, s.Pending, s.Replays)
	b = wire.AppendWord(b, s.Round)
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
	s.Round = wire.Word[ident.Version](r)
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

// Meta is what a delivery tells a subscriber that asked, beside what the message says.
type Meta struct {
	Token    token.Token
	Replayed bool
}
