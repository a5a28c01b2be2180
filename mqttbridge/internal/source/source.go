// Package source carries out the reads that a session asks for.
package source

import (
	"errors"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/store"
)

// ErrCutShort is a replay that retention has overtaken.
var ErrCutShort = errors.New("retention has overtaken the replay, which is incomplete")

// Source is where one session's messages come from.
type Source struct {
	Cluster *store.Store
	// Fork is nil unless the session is on an island.
	Fork *store.Fork
	// Carried is how far the session's own backlog is carried over when it leaves the log.
	Carried ident.Position
	// Turn is the turn of the store's Reads in which the present read runs. It may be nil.
	Turn *fair.Turn
}

// Store is the one that the session's positions refer to.
func (from *Source) Store() *store.Store {
	if from.Fork != nil {
		return from.Fork.Store
	}
	return from.Cluster
}

func (from *Source) reader() store.Reader { return store.Reader{Store: from.Store(), Turn: from.Turn} }

// Site is the session's state.Sites.
func (from *Source) Site(origin ident.Incarnation) ident.Site { return from.Store().Site(origin) }

// Read carries out a step that reads. After any error but ErrCutShort the session is as it was.
func (from *Source) Read(s *session.Session, step session.Step) error {
	switch step {
	case session.ReadMessages:
		messages, err := from.Store().Messages(s.Positions())
		if err == nil {
			s.FeedMessages(messages)
		}
		return err
	case session.ReadRetained:
		point := s.RetainedScan()
		page, err := from.reader().Retained(point.Pattern, point.Scan.After, point.Scan.At)
		if err == nil {
			s.FeedRetained(page)
		}
		return err
	case session.ReadReplay:
		page, err := from.reader().Replay(s.Replay())
		if errors.Is(err, state.ErrPruned) {
			s.CutShort()
			return ErrCutShort
		} else if err == nil {
			s.FeedReplay(page)
		}
		return err
	default:
		page, err := from.backlog(s)
		if err == nil {
			s.FeedBacklog(page)
		}
		return err
	}
}

// backlog takes what has left the log from what is carried over. If that is not all
// that was owed, apply has counted the rest, and ends the connection.
func (from *Source) backlog(s *session.Session) (state.LogPage, error) {
	filters, after, through := s.Backlog()
	served, sent := s.Served()
	// A resume starts at the base, and may have had hours of the island's messages.
	if f := from.Fork; f != nil && sent.Site == f.Island.Site && after >= f.Island.Base {
		if reach, err := f.Reach(after, through, sent.Through); err != nil || reach > after {
			return state.LogPage{Through: reach}, err
		}
	}
	reader := from.reader()
	reader.Share = s.Share()
	page, err := reader.Backlog(filters, after, through)
	if errors.Is(err, state.ErrPruned) {
		if owner := s.Owner(); owner.IsGroup {
			page, err = reader.Carried(owner, after, through)
		} else if after < from.Carried {
			page, err = reader.Carried(owner, after, min(through, from.Carried))
			if err == nil && s.WouldMissQoS0(page.Through) {
				err = state.ErrPruned
			}
		}
	}
	if err == nil {
		err = from.rejudgeHeld(page.Messages, served.Passed)
	}
	if err == nil {
		page.Messages, err = from.Store().Unheard(page.Messages, sent)
	}
	if err == nil {
		err = from.Store().Rejudge(page.Messages, served.Served)
	}
	return page, err
}

// rejudgeHeld marks the values that an island has held back, and that have been replaced:
// the session may have had the newer one first.
func (from *Source) rejudgeHeld(messages []*state.Message, passed ident.Position) error {
	for _, m := range messages {
		if m.Position <= passed && m.QoS == 2 && m.Retain {
			value, _, err := from.Store().Value(m.Topic)
			if err != nil {
				return err
			}
			m.Superseded = m.Superseded || value.Position != m.Position
		}
	}
	return nil
}
