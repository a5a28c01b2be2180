package forward

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

func TestLocalStreamConfirmsNothingAfterAFailedCommit(t *testing.T) {
	var proposed ident.Index
	s := OpenLocal(t.Context(), t.Context(), func(context.Context, Encoded) Proposal {
		proposed++
		index := proposed
		return func() (ident.Index, error) {
			if index == 2 {
				return 0, errors.New("leadership lost")
			}
			return index, nil
		}
	}, func(err error) { t.Error(err) })
	defer s.Close()
	for range 3 {
		if err := s.Send(entry.Barrier{}); err != nil {
			t.Fatal(err)
		}
	}
	if first, second := <-s.Confirmed(), <-s.Confirmed(); first != 1 || second != 0 {
		t.Errorf("confirmed %d and %d, want 1 and then the end of the stream", first, second)
	}
}

func TestLocalStreamProposesNothingUnreadableAndEndsWithTheLeadership(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leadership, end := context.WithCancel(t.Context())
		var refusal error
		s := OpenLocal(t.Context(), leadership, func(context.Context, Encoded) Proposal {
			t.Error("a command was proposed")
			return func() (ident.Index, error) { return 1, nil }
		}, func(err error) { refusal = err })
		defer s.Close()
		unreadable := entry.Batch{First: 1}
		unreadable.Add([]byte{99})
		if s.Send(unreadable) == nil || refusal == nil {
			t.Error("an unreadable batch was sent, or refused without a report")
		}
		end()
		if _, open := <-s.Confirmed(); open || s.Send(entry.Barrier{}) == nil {
			t.Error("the stream has outlived the leadership")
		}
	})
}
