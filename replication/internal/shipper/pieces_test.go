package shipper_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/replication/internal/shipper"
)

// inPieces is a log of two messages, each of three pieces and an assemble.
type inPieces struct {
	fs       vfs.FS
	payloads []string
}

const entriesInPieces = 8

var piecesOrigin = ident.Origin{Node: "site", Incarnation: 1}

func writeInPieces(t *testing.T) inPieces {
	written := inPieces{fs: vfs.NewMem()}
	dir, _ := openDir(t, written.fs, nil)
	log := dir.Create(piecesOrigin, func(err error) { t.Error(err) })
	defer log.EndShipping()
	splitter := originlog.NewSplitter()
	for _, word := range []string{"first", "other"} {
		payload := strings.Repeat(word, limits.WholeBytes/4)
		e := entry.Entry{Client: "device", Op: &entry.Publish{Topic: "t", QoS: 1, Payload: []byte(payload)}}
		if err := splitter.Append(context.Background(), log, new(fair.Account), e, nil); err != nil {
			t.Fatal(err)
		}
		written.payloads = append(written.payloads, payload)
	}
	if last, _ := log.Seqs(); last != entriesInPieces {
		t.Fatalf("the log has %d entries", last)
	}
	return written
}

// The cluster has the first entries, and perhaps those after a gap, when someone else seals the
// origin. The node then crashes after each step by which reshipping gets further.
func TestMessageInPiecesIsReshippedWhereverTheSealFalls(t *testing.T) {
	written := writeInPieces(t)
	for applied := range ident.Seq(entriesInPieces + 1) {
		for _, afterGap := range []bool{false, true} {
			l := newLeader(t, 0)
			_, earlier := openDir(t, written.fs, l)
			err := earlier[0].Each(0, func(seq ident.Seq, encoded []byte) error {
				if one := (entry.Batch{Origin: piecesOrigin, First: seq}); seq <= applied || afterGap && seq > applied+1 {
					one.Add(encoded)
					l.apply(one)
				}
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
			l.apply(entry.Seal{Origin: piecesOrigin})
			for err = errCrash; errors.Is(err, errCrash); {
				_, err = shipper.Finish(t.Context(), &direct{l.store, l, 3}, earlier[0])
			}
			if afterGap {
				slices.Sort(l.logged) // what follows a gap may overtake it
			}
			if err != nil || !slices.Equal(l.logged, written.payloads) {
				t.Errorf("sealed at %d (with later entries: %v): logged %s, error %v", applied, afterGap, summary(l.logged), err)
			}
		}
	}
}

func TestRestartFinishesAMessageInPiecesWithoutReshipping(t *testing.T) {
	written, l := writeInPieces(t), newLeader(t, 0)
	for err := errCrash; err != nil; {
		_, earlier := openDir(t, written.fs, l)
		var reshipped ident.Seq
		if reshipped, err = shipper.Finish(t.Context(), &direct{l.store, l, 1}, earlier[0]); reshipped > 0 || err != nil && !errors.Is(err, errCrash) {
			t.Fatalf("reshipped %d, error %v", reshipped, err)
		}
	}
	if !slices.Equal(l.logged, written.payloads) {
		t.Errorf("logged %s", summary(l.logged))
	}
}

func TestReshippingRecordsAMessageThatLacksAPieceAsLost(t *testing.T) {
	fsys, l := vfs.NewMem(), newLeader(t, 0)
	dir, _ := openDir(t, fsys, l)
	log := dir.Create(piecesOrigin, func(err error) { t.Error(err) })
	for _, op := range []entry.Op{&entry.Piece{Start: 1, Size: 4, Offset: 2, Data: []byte("cd")}, &entry.Assemble{Start: 1}} {
		if err := log.AppendOwn("", op); err != nil {
			t.Fatal(err)
		}
	}
	l.apply(entry.Seal{Origin: piecesOrigin})
	_, err := shipper.Finish(t.Context(), &direct{l.store, l, 100}, log.EndShipping())
	if lost := l.store.Origin(piecesOrigin.Incarnation.Successor()).Lost.Count(); err != nil || lost != 1 || len(l.logged) > 0 {
		t.Errorf("%d on record as lost, logged %q, error %v", lost, l.logged, err)
	}
}

func summary(payloads []string) (text string) {
	for _, p := range payloads {
		text += fmt.Sprintf("[%.5s: %d bytes]", p, len(p))
	}
	return text
}
