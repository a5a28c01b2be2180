package token_test

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/model/wire"
)

const generation ident.Generation = 0x0123456789abcdef

var (
	filters = []string{"a/#", "b"}
	scope   = token.ScopeOf(filters)
	key     = token.Key{Stamp: ident.Stamp{Version: 1 << 56, Origin: 0xa1}, Position: 1500}
	served  = token.ServedByIsland{Site: 0x51, Through: 1 << 57}
)

// Users store tokens for good: add to these, and change none.
var pinned = map[string]token.Token{
	"AQEjRWeJq83vAAAOhDbU":                                                         {},
	"AQEjRWeJq83vAOgHdLvZfw":                                                       token.Plain(1000),
	"AQEjRWeJq83vAegH6AcIsPB0":                                                     {After: 1000, ReplayEnd: 2000},
	"AQEjRWeJq83vA-gH6AcBAAAAAAAAAAAAAAAAAACh3AunkKq5DbJCmxk":                      {After: 1000, ReplayEnd: 2000, Key: key, Scope: scope},
	"AQEjRWeJq83vE-gH6AcBAAAAAAAAAAAAAAAAAACh3AunkKq5DaQNYIFqZw":                   {After: 1000, ReplayEnd: 2000, Key: key, Scope: scope, LateUntil: 1700},
	"AQEjRWeJq83vB-gH6AcBAAAAAAAAAAAAAAAAAACh3AunkKq5DQWwCV-yjvw":                  {After: 1000, ReplayEnd: 2000, Key: key, Scope: scope, Last: 5, TopicAfter: 1200},
	"AQEjRWeJq83vC9APAAEAAAAAAAAAAAAAAAAAAKHcC6eQqrkNjhNtXw":                       {After: 2000, ReplayEnd: 2000, Key: key, Scope: scope, Values: true},
	"AQEjRWeJq83vQOgHAAAAAAAAAFECAAAAAAAAAAPcSaQ":                                  {After: 1000, ServedByIsland: served},
	"AQEjRWeJq83vY-gH6AcBAAAAAAAAAAAAAAAAAACh3AunkKq5DQAAAAAAAABRAgAAAAAAAAD3Gpaf": {After: 1000, ReplayEnd: 2000, StopsAtEnd: true, Key: key, Scope: scope, ServedByIsland: served},
}

func TestPinnedTexts(t *testing.T) {
	for text, want := range pinned {
		if got, err := token.Parse(text, generation, filters); got != want || err != nil || want.Text(generation) != text {
			t.Errorf("%s is %+v, %v; and %+v is %s", text, got, err, want, want.Text(generation))
		}
	}
}

func TestPlaceReadsOnlyTokensThatAreJustAPosition(t *testing.T) {
	for text, tok := range pinned {
		from, position, err := token.ParsePosition(text)
		if tok != token.Plain(tok.After) {
			if err == nil {
				t.Errorf("%+v was taken for position %d", tok, position)
			}
		} else if from != generation || position != tok.After || err != nil {
			t.Errorf("%+v is position %d of %v, %v", tok, position, from, err)
		}
		if _, _, err := token.ParsePosition(text[1:]); !errors.Is(err, token.ErrGarbled) {
			t.Errorf("%s gives %v", text[1:], err)
		}
	}
}

func drawToken(t *rapid.T) token.Token {
	between := func(low, high ident.Position, label string) ident.Position {
		return ident.Position(rapid.Uint64Range(uint64(low), uint64(high)).Draw(t, label))
	}
	tok := token.Plain(between(0, math.MaxInt64, "after"))
	if rapid.Bool().Draw(t, "served") {
		tok.ServedByIsland = token.ServedByIsland{Site: ident.Site(rapid.Uint64Min(1).Draw(t, "site")), Through: ident.Version(rapid.Uint64().Draw(t, "through"))}
	}
	if rapid.IntRange(0, 4).Draw(t, "plain") == 4 {
		return tok
	}
	tok.ReplayEnd = between(max(tok.After, 1), math.MaxInt64, "live")
	tok.StopsAtEnd = rapid.Bool().Draw(t, "pinned")
	if rapid.Bool().Draw(t, "gap-aware") {
		tok.Key.Stamp = ident.Stamp{Version: ident.Version(rapid.Uint64().Draw(t, "version")), Origin: ident.Incarnation(rapid.Uint64().Draw(t, "origin"))}
		tok.Key.Position, tok.Scope, tok.LateUntil = between(1, tok.ReplayEnd, "key"), scope, between(0, tok.ReplayEnd, "late until")
	}
	switch rapid.IntRange(0, 2).Draw(t, "by topic") {
	case 1:
		tok.Last, tok.TopicAfter = token.Count(between(1, ident.Position(token.MaxLast), "last")), between(0, tok.ReplayEnd, "within")
	case 2:
		tok.Values = true
	}
	return tok
}

func TestTextKeepsEverythingAndNeedsNoEscaping(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want, cluster := drawToken(t), ident.Generation(rapid.Uint64().Draw(t, "generation"))
		text := want.Text(cluster)
		if got, err := token.Parse(text, cluster, filters); got != want || err != nil {
			t.Fatalf("%+v comes back as %+v, %v", want, got, err)
		}
		// Nor may a command line take it for a flag.
		if url.QueryEscape(text) != text || text[0] == '-' {
			t.Fatalf("%q needs escaping", text)
		}
		if _, err := token.Parse(text, cluster+1, filters); !errors.Is(err, token.ErrForeign) {
			t.Fatalf("in another cluster: %v", err)
		}
	})
}

func TestLongestTokenIsRead(t *testing.T) {
	const end = math.MaxInt64
	want := token.Token{After: end / 2, ReplayEnd: end, Key: token.Key{Position: end}, Scope: scope, LateUntil: end, Last: token.MaxLast, TopicAfter: end, ServedByIsland: served}
	if got, err := token.Parse(want.Text(generation), generation, filters); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func garbled(t *testing.T, what, text string) {
	t.Helper()
	if got, err := token.Parse(text, generation, filters); !errors.Is(err, token.ErrGarbled) || got != (token.Token{}) {
		t.Fatalf("%s: %q gives %+v, %v", what, text, got, err)
	}
}

func TestEverySlipOfOneCharacterIsRefused(t *testing.T) {
	for text := range pinned {
		for i := range len(text) {
			garbled(t, "cut short", text[:i])
			garbled(t, "left out", text[:i]+text[i+1:])
			for c := range 256 {
				slip := string([]byte{byte(c)})
				if garbled(t, "added", text[:i+1]+slip+text[i+1:]); byte(c) != text[i] {
					garbled(t, "changed", text[:i]+slip+text[i+1:])
				}
			}
		}
	}
	garbled(t, "huge", strings.Repeat("A", 1<<20))
}

func TestOnlyAGapAwareTokenIsBoundToItsFilters(t *testing.T) {
	for text, tok := range pinned {
		if _, err := token.Parse(text, generation, []string{"b", "a/#", "b"}); err != nil {
			t.Errorf("%+v under the same filters, listed otherwise: %v", tok, err)
		}
		var want error
		if tok.Key == key {
			want = token.ErrScope
		}
		for _, others := range [][]string{nil, {"b"}, {"a/#", "b", "c"}, {"a/#b"}, {"a/", "#b"}} {
			if _, err := token.Parse(text, generation, others); !errors.Is(err, want) {
				t.Errorf("%+v under %q: got %v, want %v", tok, others, err, want)
			}
		}
	}
}

// withChecksum returns the text of a token with any content and a valid checksum.
func withChecksum(form byte, fields []byte) string {
	b := append(wire.AppendWord([]byte{form}, generation), fields...)
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(b, crc32.Checksum(b, wire.Castagnoli)))
}

func TestMadeUpTokensAreRefused(t *testing.T) {
	if _, err := token.Parse(withChecksum(1, []byte{0, 5}), generation, filters); err != nil {
		t.Fatalf("the test cannot make up a token: %v", err)
	}
	garbled(t, "a later form", withChecksum(2, []byte{0, 5}))
	for what, fields := range map[string][]byte{
		"nothing": {}, "an unknown flag": {128, 1, 5}, "bytes left over": {0, 5, 0},
		"a replay of nothing": {1, 0, 0}, "the last none": {5, 0, 9, 0, 0},
		"served by no site": token.ServedByIsland{Through: 9}.Append([]byte{64, 5}),
	} {
		garbled(t, what, withChecksum(1, fields))
	}
	for what, tok := range map[string]token.Token{
		"past every log":       {After: math.MaxInt64 + 1},
		"live before after":    {After: 9, ReplayEnd: 5},
		"a key above live":     {ReplayEnd: 1499, Key: key, Scope: scope},
		"within above live":    {ReplayEnd: 5, Last: 1, TopicAfter: 6},
		"a run above live":     {ReplayEnd: 1500, Key: key, Scope: scope, LateUntil: 1501},
		"a run without a key":  {ReplayEnd: 5, LateUntil: 3},
		"too many":             {ReplayEnd: 5, Last: token.MaxLast + 1},
		"last and values":      {ReplayEnd: 5, Last: 1, Values: true},
		"plain, and pinned":    {After: 5, StopsAtEnd: true},
		"plain, with last":     {After: 5, Last: 1},
		"plain, among values":  {After: 5, Values: true},
		"plain, and gap-aware": {After: 5, Key: token.Key{Stamp: key.Stamp}, Scope: scope},
	} {
		garbled(t, what, tok.Text(generation))
	}
}

func FuzzParse(f *testing.F) {
	for text, tok := range pinned {
		f.Add([]byte(text))
		f.Add(tok.Append(nil))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, text := range []string{string(data), withChecksum(1, data)} {
			tok, err := token.Parse(text, generation, filters)
			if err != nil {
				continue
			}
			again, err := token.Parse(tok.Text(generation), generation, filters)
			if again != tok || err != nil || max(tok.LowerBound(), tok.Key.Position, tok.TopicAfter, tok.LateUntil) > tok.UpperBound() {
				t.Fatalf("%q gives %+v, which comes back as %+v, %v", text, tok, again, err)
			}
		}
	})
}
