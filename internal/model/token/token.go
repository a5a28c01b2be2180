// Package token has resume points: what a reader has had of the log, in a form
// that is valid on every node of one cluster.
//
// A plain token is a position. A replay token also remembers where live began. A
// gap-aware token is a replay token with a key, for a replay that is not in position order.
// Any of them may also say what an island has served.
package token

import (
	"cmp"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Key is a message's place in its topic's version order.
type Key struct {
	Stamp    ident.Stamp
	Position ident.Position
}

// Compare orders keys from oldest to newest.
func (k Key) Compare(other Key) int {
	return cmp.Or(k.Stamp.Compare(other.Stamp), cmp.Compare(k.Position, other.Position))
}

// Count is a number of messages of one topic.
type Count uint32

// Token is a resume point. The zero Token is the place before the first message.
type Token struct {
	// After is where the reader's part of the log begins.
	After ident.Position
	// Live is the last position of the replay, and zero once that is over.
	Live ident.Position
	// Pinned marks the token of a next page: a reader that pages stops at Live.
	Pinned bool
	// Key is the last message sent out of position order, and Scope the filters that
	// it was sent for: under others it would skip messages.
	Key   Key
	Scope Scope
	// LateUntil, if not zero, says that what is left of Key's topic up to there is all
	// late. It spares each page of a long run of late messages the search for its end.
	LateUntil ident.Position

	// Last or Values makes the replay go topic by topic, with the newest messages of
	// each, or with its retained value. Key's topic is then the one being sent, and
	// Within stands in for After there.
	Last   Count
	Values bool
	Within ident.Position

	// Served is left out of the next replay, and ends with it.
	Served Served
}

// Plain is the token that covers everything up to p.
func Plain(p ident.Position) Token { return Token{After: p} }

// IsPlain reports whether a position says it all.
func (t Token) IsPlain() bool { return t.Live == 0 }

// IsGapAware reports whether t covers messages above its lower bound.
func (t Token) IsGapAware() bool { return t.Key != Key{} }

// ByTopic reports whether the replay goes topic by topic.
func (t Token) ByTopic() bool { return t.Last != 0 || t.Values }

// LowerBound is the position at or below which a resume needs nothing of the log.
func (t Token) LowerBound() ident.Position { return t.After }

// UpperBound is the position above which t covers nothing.
func (t Token) UpperBound() ident.Position { return max(t.After, t.Live) }

// Covers reports whether a resume from t leaves out the message at key. If t goes
// by topic, that must be a message of the topic being sent.
func (t Token) Covers(key Key) bool {
	return key.Position <= max(t.After, t.Within) || key.Position <= t.Live && key.Compare(t.Key) <= 0
}

// Advance covers the log up to p, for a reader that goes in position order.
func (t Token) Advance(p ident.Position) Token {
	if p >= t.Live {
		return Plain(max(p, t.After))
	}
	t.After = max(p, t.After)
	return t
}

// AdvanceSorted covers the next message of a topic in version order.
//
// A message that was not late also moves the lower bound. Whatever is newer is either
// not late, or was late behind a message that is newer still, and so lies above it.
func (t Token) AdvanceSorted(key Key, late bool) Token {
	t.Key = key
	switch {
	case late:
	case t.ByTopic():
		t.Within, t.LateUntil = key.Position, 0
	default:
		t.After, t.LateUntil = key.Position, 0
	}
	return t
}

// NextTopic forgets the topic that was being sent.
func (t Token) NextTopic() Token {
	return Token{After: t.After, Live: t.Live, Last: t.Last, Values: t.Values, Served: t.Served}
}

// Append appends the encoding of t, which names no cluster.
func (t Token) Append(b []byte) []byte {
	b = wire.AppendFlags(b, !t.IsPlain(), t.IsGapAware(), t.Last != 0, t.Values, t.LateUntil != 0, t.Pinned, t.Served.Site != 0)
	b = wire.AppendUint(b, t.After)
	if !t.IsPlain() {
		b = wire.AppendUint(b, t.Live-t.After)
	}
	if t.IsGapAware() {
		b = wire.AppendWord(wire.AppendWord(b, t.Key.Stamp.Version), t.Key.Stamp.Origin)
		b = wire.AppendUint(wire.AppendUint(b, t.Key.Position), t.Scope)
	}
	if t.Last != 0 {
		b = wire.AppendUint(wire.AppendUint(b, t.Last), t.Within)
	}
	if t.LateUntil != 0 {
		b = wire.AppendUint(b, t.LateUntil)
	}
	if t.Served.Site != 0 {
		b = t.Served.Append(b)
	}
	return b
}

// Read reverses Append.
func Read(r *wire.Reader) Token {
	var t Token
	var isReplay, hasKey, hasLast, hasLateUntil, hasServed bool
	r.Flags(&isReplay, &hasKey, &hasLast, &t.Values, &hasLateUntil, &t.Pinned, &hasServed)
	t.After = wire.UpTo(r, maxPosition)
	if isReplay {
		t.Live = t.After + wire.UpTo(r, maxPosition-t.After)
	}
	if hasKey {
		t.Key.Stamp = ident.Stamp{Version: wire.Word[ident.Version](r), Origin: wire.Word[ident.Incarnation](r)}
		t.Key.Position, t.Scope = wire.UpTo(r, t.Live), wire.Uint[Scope](r)
	}
	if hasLast {
		t.Last, t.Within = wire.UpTo(r, MaxLast), wire.UpTo(r, t.Live)
	}
	if hasLateUntil {
		t.LateUntil = wire.UpTo(r, t.Live)
	}
	if hasServed {
		t.Served = ReadServed(r)
	}
	flagsMatch := isReplay != t.IsPlain() && hasKey == t.IsGapAware() && hasLast == (t.Last != 0) &&
		hasLateUntil == (t.LateUntil != 0) && hasServed == (t.Served.Site != 0)
	if !flagsMatch || !isReplay && (hasKey || t.ByTopic() || t.Pinned) || hasLast && t.Values || hasLateUntil && !hasKey {
		r.Fail(errContradicts)
	}
	return t
}

// Served is the messages that a reader had from an island before they had positions:
// those that one node acknowledged by itself, up to a version. A node's versions rise
// across its restarts. The zero Served is none.
type Served struct {
	Site    ident.Site
	Through ident.Version
}

// Append appends the encoding of s.
func (s Served) Append(b []byte) []byte {
	return wire.AppendWord(wire.AppendWord(b, s.Site), s.Through)
}

// ReadServed reverses Served.Append.
func ReadServed(r *wire.Reader) Served {
	return Served{Site: wire.Word[ident.Site](r), Through: wire.Word[ident.Version](r)}
}
