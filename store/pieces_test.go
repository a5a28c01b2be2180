package store_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// piece is the bytes of payload from from up to to.
func piece(start ident.Seq, payload string, from, to int) entry.Entry {
	return entry.Entry{Op: &entry.Piece{Start: start, Size: uint32(len(payload)), Offset: uint32(from), Data: []byte(payload[from:to])}}
}

func assemble(start ident.Seq, version ident.Version) entry.Entry {
	return entry.Entry{Version: version, Client: "device", Op: &entry.Assemble{Start: start, Publish: entry.Publish{Topic: "large", QoS: 1, Retain: true}}}
}

func (f *fixture) stagedPieces() int { return stored(f, countKeys, nil)["pieces"] }

func TestMessageInPiecesIsLoggedAsIfItHadComeWhole(t *testing.T) {
	payload := strings.Repeat("0123456789", limits.PageBytes/8)
	whole := fresh(t)
	whole.ship(a1, publish("small", "between", 1), put("large", payload, 2), publish("small", "after", 3))
	for _, between := range interruptions {
		t.Run(between.name, func(t *testing.T) {
			f := fresh(t)
			f.now = whole.Head().Time
			for _, entries := range [][]entry.Entry{
				{piece(1, payload, 0, 1000)},
				{publish("small", "between", 1), piece(1, payload, 1000, 2001)},
				{piece(1, payload, 2001, len(payload))},
				{assemble(1, 2), publish("small", "after", 3)},
			} {
				f.ship(a1, entries...)
				between.do(f)
			}
			same(t, "events", whole.log, f.log)
			same(t, "stored messages", whole.log, []*state.Message{f.message(1), f.message(2), f.message(3)})
			same(t, "pieces left", 0, f.stagedPieces())
		})
	}
}

func TestPayloadThatLacksAPieceIsNeverLogged(t *testing.T) {
	first, second, missing := piece(1, "abcd", 0, 2), piece(1, "abcd", 2, 4), entry.Entry{Op: new(entry.Missing)}
	for name, c := range map[string]struct {
		entries []entry.Entry
		lost    state.Ranges
	}{
		"the first is lost":        {[]entry.Entry{missing, second, assemble(1, 1)}, state.Ranges{{First: 1, Last: 1}, {First: 3, Last: 3}}},
		"the last is lost":         {[]entry.Entry{first, missing, assemble(1, 1)}, state.Ranges{{First: 2, Last: 3}}},
		"another's are staged":     {[]entry.Entry{first, second, missing, assemble(3, 1)}, state.Ranges{{First: 3, Last: 4}}},
		"another's second follows": {[]entry.Entry{first, missing, piece(2, "wxyz", 2, 4), assemble(1, 1)}, state.Ranges{{First: 2, Last: 2}, {First: 4, Last: 4}}},
		"the sender gives up":      {[]entry.Entry{first, {Op: new(entry.Piece)}}, nil},
		"nothing at all has come":  {[]entry.Entry{assemble(0, 1)}, state.Ranges{{First: 1, Last: 1}}},
	} {
		f := fresh(t)
		f.ship(a1, c.entries...)
		same(t, name+": messages", 0, len(f.log))
		same(t, name+": lost entries", c.lost, f.Origin(a1.Incarnation).Lost)
		same(t, name+": pieces left", 0, f.stagedPieces())
	}
}

func TestStagedPiecesAreKeptInTheOriginLogUntilTheSealDropsThem(t *testing.T) {
	f := fresh(t)
	f.ship(a1, publish("t", "before", 1), piece(2, "abcd", 0, 2), publish("t", "between", 2))
	f.ship(b1, piece(1, "wxyz", 0, 2))
	same(t, "dispensable", 1, f.Origin(a1.Incarnation).TrimPoint())
	f.commit(entry.Seal{Origin: a1})
	same(t, "dispensable after the seal", 0, f.Origin(a1.Incarnation).TrimPoint())
	same(t, "pieces left", 1, f.stagedPieces())
	f.ship(b1, piece(1, "wxyz", 2, 4), assemble(1, 3))
	same(t, "the other origin's payload", "wxyz", string(f.message(3).Payload))
	same(t, "dispensable once assembled", 3, f.Origin(b1.Incarnation).TrimPoint())
}

func TestForkAndClusterEachFinishAPayloadThatWasBegunBeforeTheCut(t *testing.T) {
	f := fresh(t)
	f.ship(a1, piece(1, "abcd", 0, 2))
	fork, _ := f.fork("a")
	awaitsQuorum := assemble(4, 2)
	awaitsQuorum.Op.(*entry.Assemble).Publish.AwaitsQuorum = true
	for copied, want := range map[*fixture][]string{fork: {"abcd"}, f: {"abcd", "wxyz"}} {
		copied.ship(a1, piece(1, "abcd", 2, 4), assemble(1, 1), piece(4, "wxyz", 0, 4), awaitsQuorum)
		var got []string
		for _, m := range copied.log {
			got = append(got, string(m.Payload))
		}
		same(t, "payloads", want, got)
		same(t, "pieces left", 0, copied.stagedPieces())
	}
}

func TestStagedPiecesStartNoFlush(t *testing.T) {
	f, payload := fresh(t), string(slices.Repeat([]byte{1}, limits.MiB))
	f.ship(a1, piece(1, payload, 0, len(payload)))
	if n := f.Unflushed(); n > limits.KiB {
		t.Errorf("%d bytes count as unflushed", n)
	}
}

func TestPayloadIsReadInPartsFromTheLogAndWholeOnceCarriedOver(t *testing.T) {
	f, payload := fresh(t), strings.Repeat("0123456789", limits.PageBytes/4)
	f.ship(a1, publish("t", "before", 1), put("large", payload, 2), publish("t", "after", 3))
	read := func() (parts int) {
		var got []byte
		for ; len(got) < len(payload); parts++ {
			part, err := f.PayloadPart(2, len(payload)-len(got))
			check(t, err)
			got = append(got, part...)
		}
		same(t, "whether the payload is whole", true, string(got) == payload)
		return parts
	}
	same(t, "parts from the log", 3, read())
	tail := f.Retention().Tail
	f.commit(entry.Floor{To: tail}, entry.Sweep{ID: 1, Values: []ident.Position{2}, Trimmed: tail})
	same(t, "parts once carried over", 1, read())
}
