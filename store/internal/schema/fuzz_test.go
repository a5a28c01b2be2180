package schema_test

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// oneKeyDB keeps the first key and value written to it, and answers every read with them.
type oneKeyDB struct{ key, value []byte }

func (c *oneKeyDB) Get([]byte) ([]byte, error) { return c.value, nil }
func (c *oneKeyDB) Delete([]byte)              {}

func (c *oneKeyDB) SetTransient(key, value []byte) { c.Set(key, value) }

func (c *oneKeyDB) Set(key, value []byte) {
	if c.key == nil {
		c.key, c.value = slices.Clone(key), slices.Clone(value)
	}
}

func (c *oneKeyDB) Scan(prefix, _ []byte, visit func(key, value []byte) bool) error {
	visit(slices.Concat(prefix, c.key[min(len(prefix), len(c.key)):]), c.value)
	return nil
}

func (c *oneKeyDB) ScanBack(prefix, below []byte, visit func(key, value []byte) bool) error {
	return c.Scan(prefix, below, visit)
}

// table is one of the layout's tables, with a sample that has no zero field.
type table struct {
	sample any
	get    func(schema.Reader) (any, error)
	put    func(schema.Writer, any)
}

func tableOf[T any](sample T, get func(schema.Reader) (T, error), put func(schema.Writer, T)) table {
	return table{sample, func(db schema.Reader) (any, error) { return get(db) }, func(db schema.Writer, v any) { put(db, v.(T)) }}
}

func named[T any](sample T, get func(schema.Reader, string) (T, error), put func(schema.Writer, string, T)) table {
	return tableOf(sample, func(db schema.Reader) (T, error) { return get(db, "n") }, func(db schema.Writer, v T) { put(db, "n", v) })
}

func scanned[T any](sample T, scan func(schema.Reader, func(T) bool) error, put func(schema.Writer, T)) table {
	return tableOf(sample, func(db schema.Reader) (found T, err error) {
		err = scan(db, func(v T) bool { found = v; return false })
		return found, err
	}, put)
}

func only[T any](items []T, err error) (item T, _ error) {
	if err == nil {
		item = items[0]
	}
	return item, err
}

var (
	epoch = ident.Epoch{Version: 1, Origin: 2}
	ref   = state.Ref{Stamp: ident.Stamp{Version: 3, Origin: 4}, Position: 5}
	will  = entry.Publish{
		Topic: "t", QoS: 2, ID: 1, Retain: true, AwaitsQuorum: true, Expires: true, Expiry: 2, WillOf: &epoch, Properties: []byte{3}, Payload: []byte{4},
	}
	cutPoint = entry.CutPoint{Position: 1, Time: 2, Size: 3, Version: 4}
	carry    = state.CarriedOver{Through: 11, Count: 12, Size: 13, Lost: 14, ReleaseDue: 15}
	owner    = entry.Owner{IsGroup: true, Name: "n"}
)

// sampleGroup has neighbours that differ in one term each.
func sampleGroup() *state.Group {
	g := &state.Group{Subscribers: 1, Routing: state.Routing{Ordered: true, After: 2}, MemberForEveryLane: true, CarriedOver: carry}
	for i := range g.Lanes {
		g.Lanes[i].Number = ident.Lane(i)
	}
	g.Lanes[1].Holder, g.Lanes[3].Grant, g.Lanes[5].Deadline, g.Lanes[7].QoS0After = epoch, 3, 4, 5
	g.Lanes[9].Cursor, g.Lanes[9].Pending = 8, []ident.Position{6, 7}
	return g
}

func sampleNewest(of state.Ref) schema.Newest {
	n := schema.Newest{Ref: of, Last: 600}
	n.AddRecent(schema.SlotOf(of.Position, false))
	n.AddRecent(schema.SlotOf(n.Last, true))
	return n
}

// recordTable is the table in which sample has its one row.
func recordTable(sample schema.Record) table {
	return named(sample, func(db schema.Reader, topic string) (rec schema.Record, _ error) {
		row, _ := db.Get(nil)
		rows := schema.Rows{Value: row}
		if sample.Value.Position == 0 {
			rows = schema.Rows{Newest: row}
		}
		err := rows.Decode(topic, &rec)
		if err == nil && ((rec.Newest.Last == 0) == (rec.Joined || rows.Newest != nil) || (rec.Value.Position == 0) == (rows.Value != nil)) {
			err = errors.New("a part with no position is not written")
		}
		return rec, err
	}, func(db schema.Writer, topic string, rec schema.Record) {
		schema.PutRows(db, topic, rec.Rows(nil), schema.RowSet{})
	})
}

var tables = []table{
	tableOf(schema.Meta{
		Rules: 1, Head: state.Head{Index: 2, Position: 3, Time: 4, Version: 5}, Chain: 6, LastCutPoint: cutPoint,
		Retention: state.Retention{
			Trimmed: entry.CutPoint{Position: 7}, Floor: entry.CutPoint{Position: 8}, Tail: entry.CutPoint{Position: 9},
			FloorRaisedAt: 10, Sweep: 11, Horizon: 12, Owed: 13, Values: 14, Lost: 15,
		},
	}, schema.GetMeta, schema.PutMeta),
	recordTable(schema.Record{Newest: sampleNewest(ref)}),
	recordTable(schema.Record{Value: state.Value{Ref: ref, Deleted: true}}),
	recordTable(schema.Record{Value: state.Value{Ref: ref}, Newest: sampleNewest(ref), Joined: true}),
	recordTable(schema.Record{Value: state.Value{Ref: state.Ref{Position: 1}, Deleted: true}, Newest: sampleNewest(ref), Joined: true}),
	tableOf(schema.Carried{Size: 1, HoldCount: 2, IsValue: true, Expires: 3}, func(db schema.Reader) (schema.Carried, error) {
		c, err := schema.GetCarried(db, 1)
		c.HoldCount = max(c.HoldCount, 1) // without a reason it is not written
		return c, err
	}, func(db schema.Writer, c schema.Carried) { schema.PutCarried(db, 1, c) }),
	scanned(cutPoint, func(db schema.Reader, visit func(entry.CutPoint) bool) error {
		return schema.ScanCutPoints(db, entry.CutPoint{}, visit)
	}, schema.PutCutPoint),
	scanned(schema.Hold{Position: 1, Lane: 2}, func(db schema.Reader, visit func(schema.Hold) bool) error {
		return schema.ScanHolds(db, owner, 0, visit)
	}, func(db schema.Writer, h schema.Hold) { schema.PutHold(db, owner, h) }),
	tableOf(schema.PublishedWill{Position: 1, IslandVersion: 2}, func(db schema.Reader) (schema.PublishedWill, error) {
		return schema.GetPublishedWill(db, new(state.Retention), epoch)
	}, func(db schema.Writer, t schema.PublishedWill) { schema.PutPublishedWill(db, epoch, t) }),
	named(&will, schema.GetWill, schema.PutWill),
	named(sampleGroup(), schema.GetGroup, schema.PutGroup),
	named(state.Session{
		FirstEpoch: epoch, Epoch: ident.Epoch(ref.Stamp), Connected: true, InGroups: true, Expiry: 5, DisconnectedAt: 6, Cursor: 7, LastID: 8,
		Will: state.Will{Armed: true, ReplacesDelayed: true, SurvivesCutOff: true, Delay: 9, Version: 10}, CarriedOver: carry, SurvivesCutOff: true, CursorReported: true, Producer: "p",
		ServedAhead: entry.ServedAhead{
			ServedByIsland: token.ServedByIsland{Site: 11, Through: 12}, QoS01Through: 13, Until: 14, Unpositioned: []entry.Unpositioned{{Version: 15, Inflight: entry.Inflight{ID: 16}}},
		},
		Inflight: []entry.Inflight{{
			ID: 1, Position: 2, Awaits: entry.Pubrec, Retain: true, Subscriptions: []entry.SubscriptionID{3},
			Meta: &entry.Meta{Token: token.Plain(4), Replayed: true},
		}},
	}, schema.GetSession, schema.PutSession),
	named(state.Subscription{
		Filter: entry.Filter{
			Pattern: "#", QoS: 1, NoLocal: true, RetainAsPublished: true, RetainHandling: 2, ID: 3, Ordered: true, Meta: true, SkipLate: true, WantsPastLosses: true,
		},
		Scan:  entry.Scan{SubscribeVersion: 5, At: 6, After: "t", Pending: true, Replays: true, RequestHash: 7, Token: token.Plain(8), Since: 9},
		Start: 4, Resumed: true, Rebased: true,
	}, func(db schema.Reader, client string) (state.Subscription, error) {
		return only(schema.Subscriptions(db, client))
	}, schema.PutSubscription),
	named(state.Member{Client: "c", Epoch: epoch, Stalled: true, Leaving: true},
		func(db schema.Reader, pattern string) (state.Member, error) { return only(schema.Members(db, pattern)) }, schema.PutMember),
	named(300, func(db schema.Reader, client string) (ident.PacketID, error) {
		return only(schema.Unreleased(db, client))
	}, schema.PutUnreleased),
	tableOf(&state.Origin{
		Origin: ident.Origin{Node: "a", Incarnation: 1}, AppliedThrough: 2, Version: 11, Highest: 3, Held: state.Ranges{{First: 4, Last: 5}}, HeldBytes: 6,
		Sealed: true, DeclaredLost: true, Lost: state.Ranges{{First: 7, Last: 8}}, Duplicates: 9, Refused: 10,
	}, func(db schema.Reader) (*state.Origin, error) { return only(schema.Origins(db)) }, schema.PutOrigin),
	scanned(schema.Timer{Due: 1, Kind: schema.ProducerTimer, Origin: 2, Name: "n"},
		func(db schema.Reader, visit func(schema.Timer) bool) error { return schema.ScanTimers(db, 0, visit) }, schema.PutTimer),
	scanned(ref, func(db schema.Reader, visit func(state.Ref) bool) error {
		return schema.ScanRefs(db, "n", state.Ref{}, visit)
	}, func(db schema.Writer, r state.Ref) { schema.PutRef(db, "n", r) }),
	scanned([]schema.Slot{2, 300}, func(db schema.Reader, visit func([]schema.Slot) bool) error {
		return schema.ScanChunks(db, "n", 0, visit)
	}, func(db schema.Writer, slots []schema.Slot) { db.Set(schema.ChunkItem("n", slots)) }),
	named(state.Producer{Client: "c", Epoch: epoch, Instance: "i", Connected: true, DisconnectedAt: 3, Written: state.LastWrite{Number: 4, Instance: "j"}},
		schema.GetProducer, schema.PutProducer),
}

func (tb table) checkRoundTrip(t *testing.T, want any) {
	t.Helper()
	var c oneKeyDB
	tb.put(&c, want)
	if got, err := tb.get(&c); err != nil || !reflect.DeepEqual(want, got) {
		t.Errorf("wrote %+v and read %+v, error %v", want, got, err)
	}
}

func TestEveryFieldIsStored(t *testing.T) {
	for _, tb := range tables {
		tb.checkRoundTrip(t, tb.sample)
	}
}

func FuzzTables(f *testing.F) {
	for i, tb := range tables {
		var c oneKeyDB
		tb.put(&c, tb.sample)
		f.Add(uint8(i), c.key, c.value)
	}
	f.Fuzz(func(t *testing.T, i uint8, key, value []byte) {
		if len(value) == 0 { // never stored, and read as an absent key
			return
		}
		tb := tables[int(i)%len(tables)]
		if v, err := tb.get(&oneKeyDB{key, value}); err == nil {
			tb.checkRoundTrip(t, v)
		}
	})
}

// withoutMeta is a database of one other key.
type withoutMeta struct{ *oneKeyDB }

func (withoutMeta) Get([]byte) ([]byte, error) { return nil, nil }

func TestDigestReportsAKeyThatIsTooShort(t *testing.T) {
	for _, key := range []string{"", "i", "i1234567", "r1234567", "k1234567"} {
		if _, err := schema.Digest(withoutMeta{&oneKeyDB{[]byte(key), []byte{1}}}, func() error { return nil }); err == nil {
			t.Errorf("%q was hashed", key)
		}
	}
}

func encodeMessage(m *state.Message) []byte {
	return entry.Entry{Version: m.Stamp.Version, Client: m.Client, Op: &m.Publish}.Append(schema.AppendMessageHeader(nil, m))
}

func FuzzDecodeMessage(f *testing.F) {
	f.Add(encodeMessage(&state.Message{Publish: will, Stamp: ref.Stamp, Time: 6, Client: "c", Late: true, Superseded: true, Replaces: 7}))
	f.Add(entry.Entry{Op: &entry.Release{}}.Append(schema.AppendMessageHeader(nil, &state.Message{})))
	f.Fuzz(func(t *testing.T, body []byte) {
		first, err := schema.DecodeMessage(1, body)
		if err != nil {
			return
		}
		if second, err := schema.DecodeMessage(1, encodeMessage(first)); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v reads back as %+v, error %v", first, second, err)
		}
	})
}
