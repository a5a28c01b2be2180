package entry_test

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
)

const incarnation = 0xa1

func with(op entry.Op) entry.Entry {
	return entry.Entry{Version: 0x0102, Client: "c", Epoch: ident.Epoch{Version: 0x0101, Origin: incarnation}, Op: op}
}

// header is what follows the kind in every entry that with makes.
const header = "0000000000000102 0163 0000000000000101"

func unhex(t *testing.T, text string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

var progress = &entry.Progress{
	Cursor: 300,
	LastID: 8,
	Inflight: []entry.Inflight{
		{ID: 7, Position: 9, Retain: true},
		{ID: 6, Position: 10, Awaits: entry.Pubrec, Subscriptions: []entry.SubscriptionID{4, 5}},
		{ID: 8, Position: 11, Awaits: entry.Pubcomp},
	},
	Groups: []entry.GroupProgress{{Pattern: "g", Stalled: true, Lanes: []entry.LaneProgress{
		{Lane: 255, Grant: 2, Cursor: 12, Pending: []ident.Position{3, 4}, Bound: []ident.PacketID{6}, Released: true},
	}}},
	Scans: []entry.ScanProgress{{Pattern: "#", Scan: entry.Scan{SubscribeVersion: 3, At: 4, After: "t", Pending: true}}},
}

const progressBytes = "00 ac02 08  03 0107090000 00060a01020405 00080b0200" +
	"01 0123 01 0000000000000003 04 0174" + "01 01 0167 01 01 ff01 02 0c 020304 0106"

var replayProgress = &entry.Progress{
	ReplayTruncated: true,
	Inflight: []entry.Inflight{
		{ID: 1, Position: 2, Meta: &entry.Meta{Token: token.Plain(2)}},
		{ID: 2, Position: 3, Meta: &entry.Meta{Token: token.Token{After: 9, ReplayEnd: 10, Values: true}, Replayed: true}},
	},
	Scans: []entry.ScanProgress{{Pattern: "#", Scan: entry.Scan{SubscribeVersion: 3, At: 9, Replays: true, RequestHash: 300, Since: 7, Token: token.Token{
		After: 1, ReplayEnd: 9, Key: token.Key{Stamp: ident.Stamp{Version: 2, Origin: 3}, Position: 4}, Scope: 5, Last: 6, TopicAfter: 7,
	}}}},
}

const replayProgressBytes = "01 00 00  02 0201020000 00 0002  0202030000 01 090901" +
	"01 0123 02 0000000000000003 09 00 ac02 07 01 08 0000000000000002 0000000000000003 04 05 06 07 07" + "00"

var served = token.ServedByIsland{Site: 0x51, Through: 9}

const servedBytes = "0000000000000051 0000000000000009"

var islandProgress = &entry.Progress{
	Cursor: 4,
	Island: &entry.Island{Base: 300, Rebases: true},
	ServedAhead: entry.ServedAhead{ServedByIsland: served, QoS01Through: 5, Until: 6, Unpositioned: []entry.Unpositioned{
		{Version: 7, Inflight: entry.Inflight{ID: 1, Retain: true}},
		{Version: 8, Inflight: entry.Inflight{ID: 2, Meta: &entry.Meta{Token: token.Token{After: 4, ServedByIsland: served}}}},
	}},
}

const islandProgressBytes = "06" + servedBytes + "05 06 02 0000000000000007 0101000000  0000000000000008 0202000000 00 4004" + servedBytes +
	"ac02 01  04 00 00 00 00"

// The bytes are spelt out because logs on disk and peers of other releases have them.
var samples = []struct {
	name       string
	op         entry.Op
	kind, body string
}{
	{"publish", &entry.Publish{Topic: "t", QoS: 1, AwaitsQuorum: true, Properties: []byte{5}, Payload: []byte("hi")}, "01", "02 01 0174 0105 6869"},
	{"publish at QoS 2 that expires", &entry.Publish{Topic: "t", QoS: 2, ID: 300, Expires: true, Expiry: 60}, "01", "04 02 ac02 3c 0174 00"},
	{"release", &entry.Release{ID: 300}, "07", "ac02"},
	{"evict", &entry.Evict{Holder: ident.Epoch{Version: 1, Origin: 2}}, "08", "0000000000000001 0000000000000002"},
	{"connect with a will", &entry.Connect{Expiry: 60, WillDelay: 5, Will: &entry.Publish{Topic: "t", Retain: true, Payload: []byte("hi")}},
		"02", "02 0000000000000000 0000000000000000 3c 05  01 00 0174 00 6869"},
	{"delete", &entry.Publish{Topic: "t", Retain: true}, "01", "01 00 0174 00"},
	{"connect", &entry.Connect{Previous: ident.Epoch{Version: 1, Origin: 2}, Clean: true, Expiry: entry.Never},
		"02", "01 0000000000000001 0000000000000002 ffffffff0f"},
	{"subscribe", &entry.Subscribe{Filters: []entry.Filter{
		{Pattern: "+", QoS: 1, NoLocal: true, RetainHandling: entry.SendNoRetained, ID: 9},
		{Pattern: "t", RetainAsPublished: true},
		{Pattern: "g", QoS: 2, RetainHandling: entry.SendRetainedIfNew, Ordered: true},
	}}, "03", "03 01 012b 01 02 09  02 0174 00 00 00  04 0167 02 01 00"},
	{"subscribe with replays", &entry.Subscribe{Filters: []entry.Filter{
		{Pattern: "+", Meta: true, Replay: &entry.Replay{RequestHash: 300, Start: entry.FromAgo, Time: 4, Last: 5}},
		{Pattern: "t", SkipLate: true, Replay: &entry.Replay{RequestHash: 1, Start: entry.FromToken, Token: token.Plain(6)}},
		{Pattern: "u", Replay: &entry.Replay{RequestHash: 2, Start: entry.FromTime, Time: 7}},
	}}, "03", "03 28 012b 000000 ac02 03 0000 04 05  30 0174 000000 01 01 0006 00 00  20 0175 000000 02 02 0000 07 00"},
	{"confirmed publish", &entry.Publish{Topic: "t", Confirm: true}, "01", "08 00 0174 00"},
	{"conditional put", &entry.Publish{Topic: "t", Retain: true, Expects: &ident.Stamp{Version: 1, Origin: 2}},
		"01", "11 00 0000000000000001 0000000000000002 0174 00"},
	{"progress in a replay", replayProgress, "05", replayProgressBytes},
	{"disconnect that says why", &entry.Disconnect{Expiry: 60, Reason: entry.TimedOut}, "06", "10 3c 03"},
	{"told", &entry.LossReported{Lost: 300}, "09", "ac02"},
	{"connect that stays", &entry.Connect{SurvivesCutOff: true}, "02", "04 0000000000000000 0000000000000000 00"},
	{"a user's connect", &entry.Connect{User: "u", Expiry: 60}, "02", "20 0000000000000000 0000000000000000 3c 0175"},
	{"provisional connect", &entry.Connect{AcceptedOnIsland: true}, "02", "08 0000000000000000 0000000000000000 00"},
	{"an island's will", &entry.Publish{Topic: "t", WillOf: &ident.Epoch{Version: 1, Origin: 2}}, "01", "20 00 0000000000000001 0000000000000002 0174 00"},
	{"progress on an island", islandProgress, "05", islandProgressBytes},
	{"progress on an island of an empty log", &entry.Progress{Island: new(entry.Island)}, "05", "04 00 00  00 00 00 00 00"},
	{"progress past QoS 2", &entry.Progress{ServedAhead: entry.ServedAhead{QoS01Through: 5}}, "05", "02 0000000000000000 0000000000000000 05 00 00  00 00 00 00 00"},
	{"progress that rejoins", &entry.Progress{Rejoins: true}, "05", "08 00 00 00 00 00"},
	{"disconnect on an island", &entry.Disconnect{Progress: islandProgress}, "06", "01 00" + islandProgressBytes},
	{"missing", &entry.Missing{}, "0b", ""},
	{"alive", &entry.StillConnected{User: "u", Expiry: 60, WillDelay: 5, Will: entry.Publish{Topic: "t", Confirm: true}}, "0c", "0175 3c 05  08 00 0174 00"},
	{"drop a will", &entry.DropWill{Of: ident.Epoch{Version: 1, Origin: 2}}, "0d", "0000000000000001 0000000000000002"},
	{"noop", &entry.Noop{}, "0a", ""},
	{"unsubscribe", &entry.Unsubscribe{Patterns: []string{"+", "t"}}, "04", "02 012b 0174"},
	{"progress", progress, "05", progressBytes},
	{"disconnect", &entry.Disconnect{Expiry: 60}, "06", "00 3c"},
	{"disconnect without a will", &entry.Disconnect{DropWill: true}, "06", "02 00"},
	{"disconnect with progress", &entry.Disconnect{Progress: progress}, "06", "01 00" + progressBytes},
	{"a producer's connect", &entry.Connect{Expiry: 60, WillDelay: 5, Will: &entry.Publish{Topic: "t"},
		Producer: &entry.ProducerConnect{Name: "p", Instance: "i", Previous: ident.Epoch{Version: 1, Origin: 2}}},
		"02", "12 0000000000000000 0000000000000000 3c  0170 0169 0000000000000001 0000000000000002  05 00 00 0174 00"},
	{"numbered publish", &entry.Publish{Topic: "t", QoS: 1, AwaitsQuorum: true, Numbering: &entry.Numbering{Producer: "p", Number: 300, Follows: 7}},
		"01", "42 01 0170 ac02 07 0174 00"},
	{"a producer's publish without a number", &entry.Publish{Topic: "t", Numbering: &entry.Numbering{Producer: "p"}}, "01", "40 00 0170 00 00 0174 00"},
	{"subscribe as a witness", &entry.Subscribe{Filters: []entry.Filter{{Pattern: "g", WantsPastLosses: true}}}, "03", "01 40 0167 00 00 00"},
	{"disconnect that retires", &entry.Disconnect{RetiresProducer: true}, "06", "08 00"},
	{"piece", &entry.Piece{Start: 7, Size: 300, Offset: 2, Data: []byte("ab")}, "0e", "07 ac02 02 6162"},
	{"piece that gives up", new(entry.Piece), "0e", "00 00 00"},
	{"assemble", &entry.Assemble{Start: 7, Publish: entry.Publish{Topic: "t", QoS: 1}}, "0f", "07 00 01 0174 00"},
}

func TestEntriesHaveTheirStoredForm(t *testing.T) {
	for _, s := range samples {
		stored := unhex(t, s.kind+header+s.body)
		if got := with(s.op).Append(nil); !bytes.Equal(got, stored) {
			t.Errorf("%s encodes as %x, want %x", s.name, got, stored)
		}
		got, err := entry.Decode(stored, incarnation)
		if diff := cmp.Diff(with(s.op), got); err != nil || diff != "" {
			t.Errorf("%s: error %v (-want +got):\n%s", s.name, err, diff)
		}
	}
}

func TestDecoderCarriesNothingFromOneEntryToTheNext(t *testing.T) {
	var decoder entry.Decoder
	for _, before := range samples {
		for _, s := range samples {
			other := with(before.op)
			other.Client = "another"
			if _, err := decoder.Decode(other.Append(nil), incarnation); err != nil {
				t.Fatal(err)
			}
			got, err := decoder.Decode(with(s.op).Append(nil), incarnation)
			if diff := cmp.Diff(with(s.op), got); err != nil || diff != "" {
				t.Errorf("%s after %s: error %v (-want +got):\n%s", s.name, before.name, err, diff)
			}
		}
	}
}

func TestEntryOfTheWrongLengthIsRefused(t *testing.T) {
	for _, s := range samples {
		b := with(s.op).Append(nil)
		p, _ := s.op.(*entry.Publish)
		if c, ok := s.op.(*entry.Connect); ok {
			p = c.Will
		} else if a, ok := s.op.(*entry.StillConnected); ok {
			p = &a.Will
		}
		if piece, ok := s.op.(*entry.Piece); ok && piece.Size > 0 {
			b = b[:len(b)-len(piece.Data)+1] // the data is whatever remains, but never nothing
		} else if p != nil {
			b = b[:len(b)-len(p.Payload)] // the payload is whatever remains
		} else if _, err := entry.Decode(append(b, 0), incarnation); err == nil {
			t.Errorf("%s: a further field was ignored", s.name)
		}
		for n := range b {
			if _, err := entry.Decode(b[:n], incarnation); err == nil {
				t.Errorf("%s: decoded %d of %d bytes", s.name, n, len(b))
			}
		}
	}
}

func TestEntryOfANewerReleaseIsRefused(t *testing.T) {
	for _, c := range []struct{ name, kind, body, want string }{
		{"kind 0", "00", "", "unknown entry kind 0"},
		{"the next kind", "10", "", "unknown entry kind 16"},
		{"payload's size", "0e", "01 8180808001 00 61", "out of range"},
		{"piece's end", "0e", "01 02 01 6162", "no piece of a payload"},
		{"publish", "01", "8001 00 0174 00", "unknown flags"},
		{"QoS", "01", "00 03 0174 00", "out of range"},
		{"connect", "02", "40 0000000000000000 0000000000000000 00", "unknown flags"},
		{"will", "02", "02 0000000000000000 0000000000000000 00 00 8001 00 0174 00", "unknown flags"},
		{"filter", "03", "01 8001 0174 00 00 00", "unknown flags"},
		{"QoS of a filter", "03", "01 00 0174 03 00 00", "out of range"},
		{"retain handling", "03", "01 00 0174 00 03 00", "out of range"},
		{"start of a replay", "03", "01 20 0174 000000 01 04 0000 00 00", "out of range"},
		{"token", "03", "01 20 0174 000000 01 01 800100 00 00", "unknown flags"},
		{"last", "03", "01 20 0174 000000 01 00 0000 00 ffffffff0f", "out of range"},
		{"progress", "05", "10 00 00 00 00 00", "unknown flags"},
		{"island", "05", "04 00 02 00 00 00 00 00", "unknown flags"},
		{"served nothing", "05", "02 0000000000000000 0000000000000009 00 07 00  00 00 00 00 00", "served nothing"},
		{"in flight", "05", "00 00 00 01 0401010000 00 00", "unknown flags"},
		{"meta", "05", "00 00 00 01 0201010000 02 0000 00 00", "unknown flags"},
		{"awaited packet", "05", "00 00 00 01 0001010300 00 00", "out of range"},
		{"scan", "05", "00 00 00 00 01 0123 04 0000000000000000 00 00 00", "unknown flags"},
		{"group", "05", "00 00 00 00 00 01 04 0167 00", "unknown flags"},
		{"lane", "05", "00 00 00 00 00 01 00 0167 01 02 00 00 00 00 00", "unknown flags"},
		{"lane 256", "05", "00 00 00 00 00 01 00 0167 01 00 8002 00 00 00 00", "out of range"},
		{"disconnect", "06", "20 00", "unknown flags"},
		{"departure", "06", "10 00 0b", "out of range"},
		{"no departure", "06", "10 00 00", "no cause"},
	} {
		if _, err := entry.Decode(unhex(t, c.kind+header+c.body), incarnation); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: error %v, want %q", c.name, err, c.want)
		}
	}
}

func TestEncodedStampsSortAsStampsDo(t *testing.T) {
	stamps := []ident.Stamp{{}, {Version: 1, Origin: 255}, {Version: 1, Origin: 256}, {Version: 2, Origin: 1}, {Version: 256}}
	for _, a := range stamps {
		for _, b := range stamps {
			if got := bytes.Compare(entry.AppendStamp(nil, a), entry.AppendStamp(nil, b)); got != a.Compare(b) {
				t.Errorf("%v and %v compare as %d once encoded", a, b, got)
			}
		}
	}
}

// A peer's bytes reach Decode before anything else has looked at them.
func FuzzDecode(f *testing.F) {
	for _, s := range samples {
		f.Add(with(s.op).Append(nil))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		first, err := entry.Decode(b, incarnation)
		if err != nil {
			return
		}
		second, err := entry.Decode(first.Append(nil), incarnation)
		if diff := cmp.Diff(first, second); err != nil || diff != "" {
			t.Errorf("encoded again: error %v (-first +second):\n%s", err, diff)
		}
	})
}
