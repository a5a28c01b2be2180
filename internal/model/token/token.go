// Package token defines resume tokens. A token says which messages a reader has received, and is valid on every node of
// one cluster. Start with Token. The form that users see is in text.go.
//
// There are three kinds:
//
//   - A plain token covers everything up to a position, After.
//   - A replay token covers the same. It also has a second position, ReplayEnd, after which live messages begin,
//     and it becomes plain when it gets there.
//   - A gap-aware token is a replay token that also covers the messages up to ReplayEnd whose key is not above Key.
//     A replay in version order needs it, because that replay leaves gaps in the positions that it has sent.
//
// Any of them may also say which messages an island has sent.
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

// Token is a point from which a reader can resume. The zero Token is the start of the log.
type Token struct {
	// After is the position up to which the reader needs nothing more.
	After ident.Position
	// ReplayEnd is the last position of the replay, and zero once the replay is over.
	ReplayEnd ident.Position
	// StopsAtEnd marks a pagination token of the HTTP API, whose reader does not go on past ReplayEnd. The API sets it anew on each page.
	StopsAtEnd bool
	// Key is the last message that was sent out of position order. Scope is the filters that it was sent for, because
	// with other filters the token would skip messages that were never sent.
	Key   Key
	Scope Scope
	// LateUntil, if not zero, says that the unsent messages of Key's topic up to there are all late. It saves each page a search.
	LateUntil ident.Position

	// Last and Values each make the replay go topic by topic, and send each topic's Last newest messages or its retained
	// value. The current topic is that of the message at Key, so that a token has a bounded length.
	Last   Count
	Values bool
	// TopicAfter takes the place of After for the current topic.
	TopicAfter ident.Position

	// ServedByIsland is the messages that the next replay leaves out. The token drops it when that replay ends.
	ServedByIsland ServedByIsland
}

// Plain returns the token that covers everything up to p.
func Plain(p ident.Position) Token { return Token{After: p} }

// IsPlain reports whether no replay is in progress.
func (t Token) IsPlain() bool { return t.ReplayEnd == 0 }

// IsGapAware reports whether t covers messages above its lower bound.
func (t Token) IsGapAware() bool { return t.Key != Key{} }

// ByTopic reports whether the replay goes topic by topic.
func (t Token) ByTopic() bool { return t.Last != 0 || t.Values }

// LowerBound returns the position at or below which a resume needs nothing of the log.
func (t Token) LowerBound() ident.Position { return t.After }

// UpperBound returns the position above which t covers nothing.
func (t Token) UpperBound() ident.Position { return max(t.After, t.ReplayEnd) }

// Covers reports whether a resume from t leaves out the message at key. If t goes topic by topic, that message must be
// of the current topic.
func (t Token) Covers(key Key) bool {
	return key.Position <= max(t.After, t.TopicAfter) || key.Position <= t.ReplayEnd && key.Compare(t.Key) <= 0
}

// Advance returns a token that also covers the log up to p, for a reader that goes in position order.
func (t Token) Advance(p ident.Position) Token {
	if p >= t.ReplayEnd {
		return Plain(max(p, t.After))
	}
	t.After = max(p, t.After)
	return t
}

// AdvanceSorted returns a token that also covers the next message of a topic in version order. A message that was not
// late also moves the lower bound up to itself, because every newer message of its topic was logged after it.
func (t Token) AdvanceSorted(key Key, late bool) Token {
	t.Key = key
	switch {
	case late:
	case t.ByTopic():
		t.TopicAfter, t.LateUntil = key.Position, 0
	default:
		t.After, t.LateUntil = key.Position, 0
	}
	return t
}

// NextTopic returns t without its state for the current topic.
func (t Token) NextTopic() Token {
	return Token{After: t.After, ReplayEnd: t.ReplayEnd, Last: t.Last, Values: t.Values, ServedByIsland: t.ServedByIsland}
}

// Append appends the encoding of t. Unlike Text, it does not name the cluster.
func (t Token) Append(b []byte) []byte {
	b = wire.AppendFlags(b, !t.IsPlain(), t.IsGapAware(), t.Last != 0, t.Values, t.LateUntil != 0, t.StopsAtEnd, t.ServedByIsland.Site != 0)
	b = wire.AppendUint(b, t.After)
	if !t.IsPlain() {
		b = wire.AppendUint(b, t.ReplayEnd-t.After)
	}
	if t.IsGapAware() {
		b = wire.AppendWord(wire.AppendWord(b, t.Key.Stamp.Version), t.Key.Stamp.Origin)
		b = wire.AppendUint(wire.AppendUint(b, t.Key.Position), t.Scope)
	}
	if t.Last != 0 {
		b = wire.AppendUint(wire.AppendUint(b, t.Last), t.TopicAfter)
	}
	if t.LateUntil != 0 {
		b = wire.AppendUint(b, t.LateUntil)
	}
	if t.ServedByIsland.Site != 0 {
		b = t.ServedByIsland.Append(b)
	}
	return b
}

// Read reverses Append.
func Read(r *wire.Reader) Token {
	var t Token
	var isReplay, hasKey, hasLast, hasLateUntil, hasServed bool
	r.Flags(&isReplay, &hasKey, &hasLast, &t.Values, &hasLateUntil, &t.StopsAtEnd, &hasServed)
	t.After = wire.UpTo(r, maxPosition)
	if isReplay {
		t.ReplayEnd = t.After + wire.UpTo(r, maxPosition-t.After)
	}
	if hasKey {
		t.Key.Stamp = ident.Stamp{Version: wire.Word[ident.Version](r), Origin: wire.Word[ident.Incarnation](r)}
		t.Key.Position, t.Scope = wire.UpTo(r, t.ReplayEnd), wire.Uint[Scope](r)
	}
	if hasLast {
		t.Last, t.TopicAfter = wire.UpTo(r, MaxLast), wire.UpTo(r, t.ReplayEnd)
	}
	if hasLateUntil {
		t.LateUntil = wire.UpTo(r, t.ReplayEnd)
	}
	if hasServed {
		t.ServedByIsland = ReadServedByIsland(r)
	}
	flagsMatch := isReplay != t.IsPlain() && hasKey == t.IsGapAware() && hasLast == (t.Last != 0) &&
		hasLateUntil == (t.LateUntil != 0) && hasServed == (t.ServedByIsland.Site != 0)
	if !flagsMatch || !isReplay && (hasKey || t.ByTopic() || t.StopsAtEnd) || hasLast && t.Values || hasLateUntil && !hasKey {
		r.Fail(errContradicts)
	}
	return t
}

// ServedByIsland describes the messages that an island sent to a reader before they had positions: those that the node
// Site acknowledged locally, up to the version Through. A node's versions keep rising across restarts. Zero means none.
type ServedByIsland struct {
	Site    ident.Site
	Through ident.Version
}

// Append appends the encoding of s.
func (s ServedByIsland) Append(b []byte) []byte {
	return wire.AppendWord(wire.AppendWord(b, s.Site), s.Through)
}

// ReadServedByIsland reverses Append.
func ReadServedByIsland(r *wire.Reader) ServedByIsland {
	return ServedByIsland{Site: wire.Word[ident.Site](r), Through: wire.Word[ident.Version](r)}
}
