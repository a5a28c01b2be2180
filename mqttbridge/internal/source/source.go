// Package source carries out the reads of the store that a session asks for. Start at Source.Read.
package source

import (
	"errors"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/store"
)

// ErrReplayTruncated means that retention has dropped messages which a replay had yet to send.
var ErrReplayTruncated = errors.New("retention has overtaken the replay, which is incomplete")

// Source is where one session's messages come from.
type Source struct {
	Cluster *store.Store
	// Fork is nil unless the session is on an island.
	Fork *store.Fork
	// CarriedThrough is the position up to which retention carries the session's own backlog over, when it trims the log.
	CarriedThrough ident.Position
	// Turn is the turn of Store.Reads that the present read runs in, or nil.
	Turn *fair.Turn
}

// Store returns the store that the session's positions refer to.
func (from *Source) Store() *store.Store {
	if from.Fork != nil {
		return from.Fork.Store
	}
	return from.Cluster
}

func (from *Source) reader() store.Reader { return store.Reader{Store: from.Store(), Turn: from.Turn} }

// Site is the session's state.SiteLookup.
func (from *Source) Site(origin ident.Incarnation) ident.Site { return from.Store().Site(origin) }

// Read reads what a step asks for, and feeds it to the session. Any error but ErrReplayTruncated leaves the session unchanged.
func (from *Source) Read(s *session.Session, step session.Step) error {
	switch step {
	case session.ReadMessages:
		messages, err := from.Store().Messages(s.PositionsToRead())
		return feed(s.FeedMessages, messages, err)
	case session.ReadRetained:
		scan := s.RetainedToRead()
		page, err := from.reader().Retained(scan.Pattern, scan.Scan.After, scan.Scan.At)
		return feed(s.FeedRetained, page, err)
	case session.ReadReplay:
		page, err := from.reader().Replay(s.ReplayToRead())
		if errors.Is(err, state.ErrPruned) {
			s.AbortReplay()
			return ErrReplayTruncated
		}
		return feed(s.FeedReplay, page, err)
	default:
		page, err := from.backlog(s)
		return feed(s.FeedBacklog, page, err)
	}
}

func feed[T any](to func(T), read T, err error) error {
	if err == nil {
		to(read)
	}
	return err
}

// backlog reads the next page of the log, or of what retention has carried over if the log is trimmed there.
// If retention has dropped something that was owed, apply has counted that, and ends the connection.
func (from *Source) backlog(s *session.Session) (state.LogPage, error) {
	filters, after, through := s.BacklogToRead()
	served, sent := s.Served()
	// On an island a resume starts at the base. It skips what the session was sent before, which may be hours of messages.
	if f := from.Fork; f != nil && sent.Site == f.Island.Site && after >= f.Island.Base {
		if reach, err := f.Reach(after, through, sent.Through); err != nil || reach > after {
			return state.LogPage{Through: reach}, err
		}
	}
	reader := from.reader()
	reader.Share = s.LanesToRead()
	page, err := reader.Backlog(filters, after, through)
	if errors.Is(err, state.ErrPruned) {
		if owner := s.BacklogOwner(); owner.IsGroup {
			page, err = reader.Carried(owner, after, through)
		} else if after < from.CarriedThrough {
			page, err = reader.Carried(owner, after, min(through, from.CarriedThrough))
			if err == nil && s.WouldMissQoS0(page.Through) {
				err = state.ErrPruned
			}
		}
	}
	// The rest matters only if an island has served the session ahead of the cluster's log.
	if err == nil {
		err = from.markSuperseded(page.Messages, served.QoS01Through)
	}
	if err == nil {
		page.Messages, err = from.Store().Unheard(page.Messages, sent)
	}
	if err == nil {
		err = from.Store().Rejudge(page.Messages, served.ServedByIsland)
	}
	return page, err
}

// markSuperseded marks the retained values at QoS 2 that an island has held back and that have
// since been replaced, because the session may have been sent the newer value first.
func (from *Source) markSuperseded(messages []*state.Message, heldThrough ident.Position) error {
	for _, m := range messages {
		if m.Position <= heldThrough && m.QoS == 2 && m.Retain {
			value, _, err := from.Store().Value(m.Topic)
			if err != nil {
				return err
			}
			m.Superseded = m.Superseded || value.Position != m.Position
		}
	}
	return nil
}
