// Package replay parses a replay's options, which are the same over MQTT and HTTP, and decides where it begins.
package replay

import (
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// ErrAhead is the error for a token that no node of this cluster can have given out.
var ErrAhead = errors.New("the token points past the end of the log")

// Options are a replay's options as the user wrote them. An empty string means that the option was not given.
type Options struct {
	From, Last string
	SkipLate   bool
}

// Any reports whether o asks for a replay.
func (o Options) Any() bool { return o.From != "" || o.Last != "" }

// Parse returns the replay that o asks for on the given filters, or nil if it asks for none.
func (o Options) Parse(generation ident.Generation, filters []string) (*entry.Replay, error) {
	if !o.Any() {
		return nil, nil
	}
	request := wire.AppendFlags(wire.AppendBytes(wire.AppendBytes(nil, o.From), o.Last), o.SkipLate)
	r := &entry.Replay{RequestHash: entry.RequestHash(max(crc32.Checksum(request, wire.Castagnoli), 1))}
	if o.Last != "" {
		last, err := strconv.ParseUint(o.Last, 10, 32)
		r.Last = token.Count(last)
		if err != nil || r.Last == 0 || r.Last > token.MaxLast {
			return nil, fmt.Errorf("last must be a number from 1 to %d, not %.40q", token.MaxLast, o.Last)
		}
	}
	if o.From == "" || o.From == "earliest" {
		return r, nil
	}
	if t, err := time.Parse(time.RFC3339, strings.ToUpper(o.From)); err == nil { // RFC 3339 also allows a lower-case t and z.
		r.Start, r.Time = entry.FromTime, ident.CommitTimeOf(t)
		return r, nil
	}
	if ago, err := time.ParseDuration(o.From); err == nil && ago >= 0 {
		r.Start, r.Time = entry.FromAgo, ident.CommitTime(ago.Milliseconds())
		return r, nil
	}
	var err error
	r.Start = entry.FromToken
	if r.Token, err = token.Parse(o.From, generation, filters); errors.Is(err, token.ErrGarbled) {
		err = fmt.Errorf("from must be earliest, an RFC 3339 time, a duration such as 10m or 48h, or a token; %.40q is none, or %w", o.From, err)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Begin returns the scan that answers r, for a reader whose live messages start after head. It fails if retention has
// dropped part of that replay. Apply calls it, so it must depend on its arguments alone.
func Begin(r *entry.Replay, head state.Head, floor entry.CutPoint) (entry.Scan, error) {
	scan := entry.Scan{At: head.Position, Pending: true, Replays: true, RequestHash: r.RequestHash, Token: token.Plain(floor.Position)}
	switch r.Start {
	case entry.FromEarliest:
	case entry.FromToken:
		scan.Token = r.Token
		scan.Token.StopsAtEnd = false
	case entry.FromTime:
		scan.Since = max(r.Time, 1)
	case entry.FromAgo:
		scan.Since = max(head.Time-min(r.Time, head.Time), 1)
	}
	switch t := &scan.Token; {
	case t.UpperBound() > head.Position:
		return entry.Scan{}, ErrAhead
	case t.LowerBound() < floor.Position, scan.Since != 0 && scan.Since <= floor.Time:
		return entry.Scan{}, fmt.Errorf("%w: the log starts after %s", state.ErrPruned, floor.Time.Time().Format(timeLayout))
	case t.IsPlain() && t.After < head.Position: // The token of a replay in progress keeps its own ReplayEnd and Last.
		t.ReplayEnd, t.Last = head.Position, r.Last
	}
	return scan, nil
}

const timeLayout = "2006-01-02T15:04:05.000Z07:00"

// Values returns the scan that sends the retained values at head, each with a token.
func Values(head state.Head) entry.Scan {
	scan := entry.Scan{At: head.Position, Pending: true, Replays: true}
	if head.Position > 0 {
		scan.Token = token.Token{After: head.Position, ReplayEnd: head.Position, Values: true}
	}
	return scan
}
