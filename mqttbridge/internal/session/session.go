package session

import (
	"cmp"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/small"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// Connection is what a Session knows of the connection that it serves.
type Connection struct {
	Client string
	// Since is where the log ended when the client connected. Its QoS 0 messages up to there are not sent.
	Since ident.Position
	// Window is how many deliveries may be unacknowledged.
	Window int
	// FirstWindow, if not zero, replaces Window at first and grows towards it, unless the client commits.
	FirstWindow int
	// Persistent means that the session can be resumed, so that its deliveries in flight must be committed.
	Persistent bool
	// Commits is nil unless the client commits. StartIsland must not be called for such a session.
	Commits *CommitOptions
	// MayRead is asked before each delivery. Nil allows every topic.
	MayRead func(topic string) bool
	// Sites tells which node an origin ran on. It is needed only if an island has served the session.
	Sites state.SiteLookup
	// Dropped, if not nil, counts the messages that match and are not sent.
	Dropped *stats.Drops
}

// Session is the delivery state of one connection. It is not safe for concurrent use.
type Session struct {
	conn Connection
	// subs are the subscriptions that are not shared.
	subs topic.Index[*subscription]
	// finishedScans has the current subscriptions whose scans ended since the last progress, and so stays bounded.
	finishedScans small.Map[string, struct{}]
	// mayHaveFinishedReplay is false if none of those is a requested replay, which spares hasFinishedReplay a search.
	mayHaveFinishedReplay bool

	// reported is the own stream's cursor in the last progress. unreported means that the stream has done more since.
	unreported                    bool
	urgency                       Urgency
	growth                        growth
	reported                      ident.Position
	progressMade, progressApplied progressNumber

	// work is nil while the session is idle, and idle then has all that is left of it. See Shrink.
	*work
	idle idleState
}

// work is the state that only a session with something under way has.
type work struct {
	window window
	// own is the stream that serves subs.
	own  stream
	held holdQueue
	// scans are the subscriptions whose scan is unfinished, in log order. A page that is not nil belongs to the first.
	scans        []*subscription
	retainedPage *state.RetainedPage
	replayPage   *state.ReplayPage
	// mayBeReplaying is false if no scan is a requested replay, which spares Replaying a search.
	mayBeReplaying bool
	// replayAborted makes the next progress report a replay that was given up.
	replayAborted bool
	// resendMessages are the messages of the first deliveries in window.toResend.
	resendMessages []*state.Message

	groups         []*group
	groupByPattern map[string]*group
	// turn is the stream that was tried last: 0 for the own stream, and i+1 for groups[i].
	turn int
	// readingGroup is the group that the last step asked to read for. It is nil for any other read.
	readingGroup *group
	deniedGroup  string
	// oldestAcked is the earliest delivery that the client has answered since the last Tick, or zero.
	oldestAcked extension.Serial

	islandState
	commit commitState
}

// subscription is what a session needs of a state.Subscription.
type subscription struct {
	entry.Filter
	Start ident.Position
	Scan  scan
}

// New resumes a stored session, which is empty for a new client. The deliveries that it had in flight are sent first.
func New(conn Connection, stored state.Session, subscriptions []state.Subscription) *Session {
	s := &Session{conn: conn, idle: idleState{cursor: stored.Cursor, lastID: stored.LastID}}
	s.expand()
	for _, f := range stored.Inflight {
		// A client that commits knows no QoS 2: a delivery that has its PUBREC is done, and any other goes at QoS 1.
		if s.commits() {
			if f.Awaits == entry.Pubcomp {
				continue
			}
			f.Awaits = entry.Puback
		}
		s.window.lastSerial++
		f.ID = s.window.reserveID(f.ID)
		s.window.toResend = append(s.window.toResend, inflight{Inflight: f, serial: s.window.lastSerial})
	}
	s.resumeServed(stored.ServedAhead)
	s.subscribe(subscriptions)
	slices.SortStableFunc(s.scans, func(a, b *subscription) int { return cmp.Compare(a.Scan.At, b.Scan.At) })
	return s
}

// Handle takes one of apply's events. For an Unsubscribed it reports which of the patterns were subscribed. Their
// deliveries in flight are still completed.
func (s *Session) Handle(event state.SessionEvent) (existed []bool) {
	s.expand()
	switch change := event.Change.(type) {
	case state.Subscribed:
		s.growth.pause(len(s.window.sent))
		s.subscribe(change.Subscriptions)
		if s.island != nil {
			s.subscribedOnIsland(event.At, change)
		}
	case state.Unsubscribed:
		for _, pattern := range change.Patterns {
			existed = append(existed, s.unsubscribe(pattern))
		}
	case state.ProgressApplied:
		s.progressApplied++
		if s.commits() {
			s.confirmCommits()
		}
	case state.Granted:
		// Until apply has learnt that the island has ended, a grant may be one that the session has given up.
		if s.island == nil && s.progressApplied >= s.rejoinProgress {
			s.setLanes(change, event.At)
		}
	}
	return existed
}

func (s *Session) subscribe(subscriptions []state.Subscription) {
	for i := range subscriptions {
		sub := &subscription{Filter: subscriptions[i].Filter, Start: subscriptions[i].Start}
		sub.Scan.set(subscriptions[i].Scan)
		if _, shared := topic.Shared(sub.Pattern); shared {
			g := s.ensureGroup(sub.Pattern)
			g.filter = &sub.Filter
			if g.stalled || s.progressMade > s.progressApplied {
				// Apply assumes that a new member is working, unless a progress on its way says otherwise. Either may be wrong.
				s.reportGroupNow(g)
			}
			continue
		}
		old, existed := s.subs.Get(sub.Pattern)
		if existed && old.Filter != sub.Filter {
			// Report the cursor, so that messages passed under the old options do not count as owed under the new.
			s.noteChange(nil)
		}
		if existed && old.Scan.SubscribeVersion == sub.Scan.SubscribeVersion && old.Scan.RequestHash == sub.Scan.RequestHash {
			old.Filter = sub.Filter // The scan is the same one, and has got further here than in the store.
			continue
		}
		if existed {
			sub.Start = old.Start // The stored start is later if an island made it and it is not yet rebased.
			s.unsubscribe(sub.Pattern)
		}
		s.subs.Set(sub.Pattern, sub)
		if sub.Scan.Pending {
			s.scans, s.mayBeReplaying = append(s.scans, sub), s.mayBeReplaying || isRequestedReplay(sub)
		}
	}
}

func (s *Session) unsubscribe(pattern string) bool {
	if g := s.groupByPattern[pattern]; g != nil {
		existed := g.filter != nil
		g.filter = nil
		s.forgetIfLeft(g)
		return existed
	}
	if sub, ok := s.subs.Get(pattern); ok && sub.Scan.Pending {
		i := slices.Index(s.scans, sub)
		if sameReplay(s.scans[0], sub) {
			s.replayPage = nil
		}
		s.scans = slices.Delete(s.scans, i, i+1)
		if i == 0 {
			s.retainedPage = nil
		}
	}
	s.finishedScans.Delete(pattern)
	return s.subs.Delete(pattern)
}
