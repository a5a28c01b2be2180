package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/model/token"
)

// scan is an entry.Scan, with the large part that only a replay needs behind a pointer.
type scan struct {
	SubscribeVersion ident.Version
	At               ident.Position
	After            string
	Pending, Replays bool
	RequestHash      entry.RequestHash
	// replayPlace is nil unless Replays is set.
	*replayPlace
}

type replayPlace struct {
	Token token.Token
	Since ident.CommitTime
}

func (s *scan) set(e entry.Scan) {
	s.SubscribeVersion, s.At, s.After, s.Pending, s.Replays, s.RequestHash = e.SubscribeVersion, e.At, e.After, e.Pending, e.Replays, e.RequestHash
	if e.Replays {
		if s.replayPlace == nil {
			s.replayPlace = new(replayPlace)
		}
		s.Token, s.Since = e.Token, e.Since
	}
}

func (s *scan) entry() entry.Scan {
	e := entry.Scan{SubscribeVersion: s.SubscribeVersion, At: s.At, After: s.After, Pending: s.Pending, Replays: s.Replays, RequestHash: s.RequestHash}
	if s.Replays {
		e.Token, e.Since = s.Token, s.Since
	}
	return e
}

// nextScanAt is the position at which the own stream must pause for its next scan. A scan holds what was logged up to
// there, so a late message that is committed meanwhile lies above it and comes from the log.
func (s *Session) nextScanAt() ident.Position {
	if len(s.scans) == 0 {
		return noLimit
	}
	return s.scans[0].Scan.At
}

// maxUnreportedScans is how many finished scans may wait for a progress that something else asks for. Apply reads and
// writes the subscription of each, and every client of the cluster waits while it applies one entry.
const maxUnreportedScans = 16

func (s *Session) nextRetained(out *outgoing, now ident.SteadyTime) Step {
	sub, page := s.scans[0], s.retainedPage
	if page == nil {
		return ReadRetained
	}
	if len(page.Messages) == 0 {
		sub.Scan.After, s.retainedPage = page.Last, nil
		if page.Done {
			s.markFinished(pop(&s.scans))
			// Each value has asked for a progress. The end needs none, since a resume that repeats the rest finds nothing
			// again. That is not so once an island has served the session, because the heal moves scans.
			if s.island != nil || s.rejoinProgress != 0 || s.finishedScans.Len() > maxUnreportedScans {
				s.noteChange(nil)
			}
		}
		return Publish
	}
	if m := page.Messages[0]; s.passesNoLocal(sub, m) && !m.Expired(now) {
		if s.mayRead(m) {
			s.addMatch(&out.Delivery, &sub.Filter, m)
			out.Retain = true
		} else {
			out.Delivery = s.drop(stats.Denied)
		}
	}
	if ok := s.startDelivery(out, nil); !ok {
		return Wait
	}
	sub.Scan.After = pop(&page.Messages).Topic
	s.noteChange(nil)
	return Publish
}

func (s *Session) markFinished(sub *subscription) {
	sub.Scan.Pending, sub.Scan.After = false, ""
	s.finishedScans.Set(sub.Pattern, struct{}{})
	s.mayHaveFinishedReplay = s.mayHaveFinishedReplay || isRequestedReplay(sub)
}

func (s *Session) nextReplayed(out *outgoing, now ident.SteadyTime) Step {
	first, page := s.scans[0], s.replayPage
	if page == nil {
		return ReadReplay
	}
	if len(page.Items) > 0 {
		out.Delivery = s.replayDelivery(first, page.Items[0], now)
	}
	if ok := s.startDelivery(out, nil); !ok {
		return Wait
	}
	scan := first.Scan.entry()
	if len(page.Items) > 1 {
		item := pop(&page.Items)
		scan.Token, scan.Since, scan.After = item.Token, 0, ""
		if item.Token.ByTopic() {
			scan.After = item.Message.Topic
		}
	} else { // The page ends with its last message, so that a replay has ended once its client has all of it.
		scan, s.replayPage = page.Next, nil
	}
	s.advanceReplay(*first, scan)
	return Publish
}

func (s *Session) replayDelivery(first *subscription, item state.Replayed, now ident.SteadyTime) (d Delivery) {
	m, isValue := item.Message, item.Order == state.AsValue
	s.subs.Match(m.Topic, func(sub *subscription) {
		if sameReplay(first, sub) && s.passesNoLocal(sub, m) && (isValue || !m.Late || !sub.SkipLate) {
			s.addMatch(&d, &sub.Filter, m)
		}
	})
	// In version order a superseded value comes before the newer one, unless an island has already served that.
	misleads := m.Superseded && (item.Order == state.ByPosition || first.Scan.Token.ServedByIsland.Site != 0)
	switch {
	case d.Message == nil:
		return d
	case m.Expired(now):
		return s.drop(stats.Expired)
	case d.QoS == 0 && misleads:
		return s.drop(stats.Superseded)
	case !isRequestedReplay(first) && !s.mayRead(m), isRequestedReplay(first) && !s.mayReplay(m):
		return s.drop(stats.Denied)
	case d.Meta != nil:
		*d.Meta = entry.Meta{Token: item.Token, Replayed: !isValue}
	}
	d.Retain = d.Retain || isValue
	return d
}

// advanceReplay sets the scan of all the subscriptions that share first's replay.
func (s *Session) advanceReplay(first subscription, scan entry.Scan) {
	s.scans = slices.DeleteFunc(s.scans, func(sub *subscription) bool {
		if !sameReplay(&first, sub) {
			return false
		}
		sub.Scan.set(scan)
		if !scan.Pending {
			s.markFinished(sub)
		}
		return !scan.Pending
	})
	s.noteChange(nil)
}

// sameReplay reports whether two subscriptions share one replay. If they were replayed one after the other, a token
// from the first would skip the history of the second.
func sameReplay(a, b *subscription) bool {
	return a.Scan.Replays && b.Scan.Replays && a.Scan.SubscribeVersion == b.Scan.SubscribeVersion && a.Scan.RequestHash == b.Scan.RequestHash
}

// isRequestedReplay is false for retained values, which are sent as a replay too if they need tokens.
func isRequestedReplay(sub *subscription) bool { return sub.Scan.RequestHash != 0 }

// Replaying reports whether a replay that the client asked for is unfinished.
func (s *Session) Replaying() bool {
	s.expand()
	s.mayBeReplaying = s.mayBeReplaying && slices.ContainsFunc(s.scans, isRequestedReplay)
	return s.mayBeReplaying
}

// hasFinishedReplay reports whether a requested replay has ended since the last progress.
func (s *Session) hasFinishedReplay() bool {
	if !s.mayHaveFinishedReplay {
		return false
	}
	for pattern := range s.finishedScans.All() {
		if sub, _ := s.subs.Get(pattern); isRequestedReplay(sub) {
			return true
		}
	}
	return false
}

// AbortReplay completes a ReadReplay whose messages retention has dropped. The caller must end the connection with an
// error. If the session is resumed, it goes on without the rest of the replay and is told of a loss.
func (s *Session) AbortReplay() { s.abortReplay(s.scans[0]) }

// AbortReplays aborts, as AbortReplay does, each unfinished replay that has a refused filter.
func (s *Session) AbortReplays(refused func(filter string) bool) {
	s.expand()
	for _, sub := range slices.Clone(s.scans) {
		if sub.Scan.Pending && isRequestedReplay(sub) && refused(sub.Pattern) {
			s.abortReplay(sub)
		}
	}
}

func (s *Session) abortReplay(sub *subscription) {
	if sameReplay(s.scans[0], sub) {
		s.replayPage = nil
	}
	scan := sub.Scan.entry()
	scan.Pending, s.replayAborted = false, true
	s.advanceReplay(*sub, scan)
}
