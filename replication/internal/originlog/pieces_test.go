package originlog

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// beginLarge returns once a publish of 40 pieces, each full of letter, has to wait.
func beginLarge(ctx context.Context, s *Splitter, l *Log, letter string, qos ident.QoS) <-chan error {
	e, done := publish(strings.Repeat(letter, 40*limits.PieceBytes)), make(chan error, 1)
	e.Op.(*entry.Publish).QoS = qos
	go func() { done <- s.Append(ctx, l, new(fair.Account), e, nil) }()
	synctest.Wait()
	return done
}

// shipAll applies the log until no writer adds to it. It spells a piece by its letter, giving up
// as "!", an assemble as "=" and any other entry as ".".
func shipAll(t *testing.T, l *Log) (spelled string) {
	for {
		synctest.Wait()
		batch, err := l.Next(false)
		if must(t, err); batch.Count == 0 {
			return spelled
		}
		for _, encoded := range batch.Entries() {
			switch op := decode(t, encoded).Op.(type) {
			case *entry.Piece:
				spelled += string(append(op.Data, '!')[:1])
			case *entry.Assemble:
				spelled += "="
			default:
				spelled += "."
			}
		}
		l.Applied(batch.Last(), nil)
	}
}

func expectSpelling(t *testing.T, got, want string) {
	t.Helper()
	if !regexp.MustCompile("^" + want + "$").MatchString(got) {
		t.Errorf("the log is %s, want %s", got, want)
	}
}

func TestSmallEntryPassesBetweenPiecesAndAnotherLargeOneDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, s := InMemory(origin, stoppedClock()), NewSplitter()
		first, second := beginLarge(t.Context(), s, l, "a", 1), beginLarge(t.Context(), s, l, "b", 1)
		go mustAppend(t, l, publish("small"), nil)
		expectSpelling(t, shipAll(t, l), `a{1,8}\.a{32,39}=b{40}=`)
		must(t, errors.Join(<-first, <-second))
	})
}

func TestConnectionThatEndsGivesUpItsPiecesExceptAtQoS0(t *testing.T) {
	for qos, want := range map[ident.QoS]string{0: `a{40}=b{40}=`, 1: `a{1,8}!b{40}=`} {
		synctest.Test(t, func(t *testing.T) {
			l, s := InMemory(origin, stoppedClock()), NewSplitter()
			ctx, end := context.WithCancel(t.Context())
			first, second := beginLarge(ctx, s, l, "a", qos), beginLarge(t.Context(), s, l, "b", 1)
			end()
			expectSpelling(t, shipAll(t, l), want)
			if err := <-first; errors.Is(err, context.Canceled) != (qos == 1) {
				t.Errorf("at QoS %d the append ends with %v", qos, err)
			}
			must(t, <-second)
		})
	}
}

func TestLargeQoS0OfAnEndingConnectionIsAppendedWithoutAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := InMemory(origin, stoppedClock()), time.Now()
		ctx, end := context.WithCancel(t.Context())
		done := beginLarge(ctx, NewSplitter(), l, "a", 0)
		end()
		if must(t, <-done); time.Since(began) > 0 {
			t.Errorf("the append held up its reader for %v", time.Since(began))
		}
		expectSpelling(t, shipAll(t, l), `a{40}=`)
	})
}

func TestLargeQoS0OfAnEndingConnectionGoesWholeIfAnotherIsInPieces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, s := InMemory(origin, stoppedClock()), NewSplitter()
		ctx, end := context.WithCancel(t.Context())
		first, second := beginLarge(t.Context(), s, l, "a", 1), beginLarge(ctx, s, l, "b", 0)
		end()
		must(t, <-second)
		expectSpelling(t, shipAll(t, l), `a{1,8}\.a{32,39}=`)
		must(t, <-first)
	})
}
