package entry_test

import (
	"bytes"
	"math"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

var origin = ident.Origin{Node: "a", Incarnation: incarnation}

var (
	floor = entry.Floor{To: entry.CutPoint{Position: 1, Time: 2, Size: 300, Version: 4}}
	sweep = entry.Sweep{Follows: 1, ID: 2, Values: []ident.Position{3, 4}, Trimmed: floor.To, Horizon: 9, Owed: []entry.OwedMessages{
		{Owner: entry.Owner{Name: "c"}, Through: 5, Keep: []ident.Position{6}},
		{Owner: entry.Owner{IsGroup: true, Name: "g"}, Through: 7, Lost: 8},
	}}
)

func encodeCommit(c entry.Commit) []byte {
	b := entry.BeginCommit(nil, c.Time)
	for _, command := range c.Commands {
		b = command.Append(b)
	}
	return b
}

func TestCommitHasItsStoredForm(t *testing.T) {
	want := entry.Commit{Time: 300, Commands: []entry.Command{
		entry.Batch{Origin: origin, First: 5, Count: 1, Body: []byte{1, 0xee}},
		entry.Seal{Origin: origin, Last: 6},
		entry.Seal{Origin: origin, DelaysDisconnects: true},
		entry.Barrier{},
		entry.Tick{},
		entry.DeclareLost{Origin: origin},
		floor,
		sweep,
		entry.Delete{Client: "c", FirstEpoch: ident.Epoch{Version: 1, Origin: 2}},
		entry.Upgrade{To: 2},
		entry.Skip{From: 7, Downtime: true},
	}}
	stored := unhex(t, "ac02  01 0161 00000000000000a1 05 01 0201ee  02 0161 00000000000000a1 06 00  02 0161 00000000000000a1 00 01"+
		"03  04  05 0161 00000000000000a1"+
		"06 0102ac0204  07 0000000000000001 0000000000000002 020304 02 00 0163 05 0106 00  01 0167 07 00 08  0102ac0204 09"+
		"08 0163 0000000000000001 0000000000000002  09 02  0a 07 01")

	for _, command := range want.Commands {
		alone, err := entry.DecodeCommand(command.Append(nil))
		if diff := cmp.Diff(command, alone); err != nil || diff != "" {
			t.Errorf("error %v (-want +got):\n%s", err, diff)
		}
	}
	if encoded := encodeCommit(want); !bytes.Equal(encoded, stored) {
		t.Errorf("the commit encodes as %x, want %x", encoded, stored)
	}
	got, err := entry.DecodeCommit(stored)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v (-want +got):\n%s", err, diff)
	}
}

func TestUnreadableCommitIsRefusedWhole(t *testing.T) {
	for name, text := range map[string]string{
		"nothing":                   "",
		"no command":                "01",
		"unknown after a known one": "01 03 7f",
		"unknown kind of seal":      "01 02 0161 00000000000000a1 06 02",
		"cut floor":                 "01 06 010203",
		"unknown kind of owner":     "01 07 0000000000000001 0000000000000002 00 01 02 0163 00 00 00 00000000 00",
		"cut batch":                 "01 01 0161 00000000000000a1 05 01 0201",
	} {
		if _, err := entry.DecodeCommit(unhex(t, text)); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

// The leader pastes a forwarded command into its commit, so a second one behind it
// would be committed unchecked.
func TestDecodeCommandTakesExactlyOne(t *testing.T) {
	for _, text := range []string{"", "03 03", "08"} {
		if _, err := entry.DecodeCommand(unhex(t, text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func sampleBatch() entry.Batch {
	b := entry.Batch{Origin: origin, First: 5}
	for _, s := range samples {
		b.Add(with(s.op).Append(nil))
	}
	return b
}

func TestBatchNumbersItsEntries(t *testing.T) {
	b := sampleBatch()
	next := b.First
	for seq, encoded := range b.Entries() {
		if seq != next || !bytes.Equal(encoded, with(samples[seq-b.First].op).Append(nil)) {
			t.Fatalf("where seq %d belongs is seq %d, %x", next, seq, encoded)
		}
		next++
	}
	if want := b.First + ident.Seq(len(samples)); next != want || b.Last() != want-1 {
		t.Errorf("the entries end before %d and Last is %d, want an end before %d", next, b.Last(), want)
	}
}

func TestCheckRefusesWhatWouldStopEveryNode(t *testing.T) {
	if err := sampleBatch().Check(); err != nil {
		t.Fatal(err)
	}
	for name, spoil := range map[string]func(*entry.Batch){
		"seq 0":             func(b *entry.Batch) { b.First = 0 },
		"seqs that wrap":    func(b *entry.Batch) { b.First = math.MaxUint64 - 1 },
		"count too high":    func(b *entry.Batch) { b.Count++ },
		"count too low":     func(b *entry.Batch) { b.Count-- },
		"cut body":          func(b *entry.Batch) { b.Body = b.Body[:len(b.Body)-1] },
		"empty entry":       func(b *entry.Batch) { b.Add(nil) },
		"unknown entry":     func(b *entry.Batch) { b.Add([]byte{99}) },
		"bytes after those": func(b *entry.Batch) { b.Body = append(b.Body, 0x80) },
	} {
		b := sampleBatch()
		if spoil(&b); b.Check() == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func FuzzDecodeCommit(f *testing.F) {
	for _, command := range []entry.Command{sampleBatch(), entry.Seal{Origin: origin, Last: 6, DelaysDisconnects: true}, entry.DeclareLost{Origin: origin}, entry.Tick{}, floor, sweep} {
		f.Add(encodeCommit(entry.Commit{Time: 300, Commands: []entry.Command{command, entry.Barrier{}}}))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		first, err := entry.DecodeCommit(b)
		if err != nil {
			return
		}
		second, err := entry.DecodeCommit(encodeCommit(first))
		if diff := cmp.Diff(first, second); err != nil || diff != "" {
			t.Errorf("encoded again: error %v (-first +second):\n%s", err, diff)
		}
		for _, command := range first.Commands {
			batch, ok := command.(entry.Batch)
			if !ok || batch.Check() != nil {
				continue
			}
			last := batch.First - 1
			for seq := range batch.Entries() {
				last = seq
			}
			if last != batch.Last() {
				t.Errorf("a checked batch ends at seq %d but claims %d", last, batch.Last())
			}
		}
	})
}
