// Package session decides what one connected client is sent next. It does no
// I/O and reads no clock. Its user must
//
//  1. pass every event of the connection to Handle, before it feeds the log past it,
//  2. give FeedLive what has been dispatched for each stream that is Starved,
//  3. call Next until it says Wait, and carry out each step before any other call,
//  4. append a Progress as soon as Urgency asks, BeforeSubscribe ahead of each
//     subscribe, and LastProgress at the end,
//  5. call Tick every second while the session Shares,
//  6. call BeforeCut and Cut, or BeforeRejoin and Rejoin, for the events of those names,
//  7. send nothing while it is Unanchored, and end the connection once it is Clogged or Barred,
//  8. for a client that commits, pass on the Reports after each event, and
//  9. after Shed, call Stir for the next acknowledgement, commit or event.
//
// What was in flight goes first. The session's own stream then takes turns with
// those of its shared groups. Each is in position order, and the own stream has
// each subscription's retained values or replay at the place where it was made.
package session

import (
	"cmp"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// Connection is what a Session knows of the connection that it serves.
type Connection struct {
	Client string
	// Since is where the log ended when it connected. QoS 0 is not kept from before.
	Since ident.Position
	// Window is how many deliveries may be unacknowledged.
	Window int
	// FirstWindow, if not zero, is a lower limit at the start, which grows towards Window as the
	// client completes deliveries. It does not bind a client that commits.
	FirstWindow int
	// Persistent means that the session can be resumed. Only then must what is in
	// flight be committed.
	Persistent bool
	// Commits is nil unless the client commits. Such a session must not be Cut.
	Commits *Commits
	// MayRead is asked before each delivery. Nil allows all.
	MayRead func(topic string) bool
	// Sites is needed only where an island has served the session.
	Sites state.SiteLookup
	// Dropped, if not nil, counts what matches and is not sent.
	Dropped *stats.Drops
}

// Session is not safe for concurrent use.
type Session struct {
	conn   Connection
	window window
	growth growth
	held   holdQueue
	commit commitState
	// resendMessages are the messages at the front of the window's unsent deliveries.
	resendMessages []*state.Message

	subs topic.Index[*state.Subscription]
	own  stream
	// scans are the subscriptions that are owed retained values or a replay, by their place in the log.
	scans        []*state.Subscription
	retainedPage *state.RetainedPage
	replayPage   *state.ReplayPage
	// mayBeReplaying is false if no scan is a replay, which spares a search through them all.
	mayBeReplaying bool
	// replayAborted means that the next Progress must report a replay that was overtaken.
	replayAborted bool
	// finishedScans are the patterns whose scans ended since the last Progress. It is a
	// set of live subscriptions, so it stays bounded where Progress is never called.
	finishedScans map[string]bool

	groups         []*group
	groupByPattern map[string]*group
	// turn is the stream to try first: 0 for the own one, and then each share.
	turn int
	// reading is the share that the last step read for, or nil.
	reading     *group
	deniedGroup string
	// oldestAcked is the earliest delivery that the client has answered since the last Tick, or zero.
	oldestAcked extension.Serial

	islandState

	urgency                       Urgency
	progressMade, progressApplied progressNumber
}

// New resumes a stored session.
func New(conn Connection, stored state.Session, subscriptions []state.Subscription) *Session {
	s := &Session{conn: conn, own: stream{cursor: stored.Cursor}, window: window{lastID: stored.LastID}}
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
	s.resumeServed(stored.Served)
	s.subscribe(subscriptions)
	slices.SortStableFunc(s.scans, func(a, b *state.Subscription) int { return cmp.Compare(a.Scan.At, b.Scan.At) })
	return s
}

// Handle takes one event. For an Unsubscribed it reports which of the patterns
// were subscribed. What is in flight for them stays so.
func (s *Session) Handle(event state.SessionEvent) (existed []bool) {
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
		// Until it has rejoined, a grant may be one that the session has let go of.
		if s.island == nil && s.progressApplied >= s.rejoinProgress {
			s.setLanes(change, event.At)
		}
	}
	return existed
}

func (s *Session) subscribe(subscriptions []state.Subscription) {
	for _, sub := range subscriptions {
		if _, shared := topic.Shared(sub.Pattern); shared {
			g := s.ensureGroup(sub.Pattern)
			g.filter = &sub.Filter
			if g.stalled || s.progressMade > s.progressApplied {
				// A group takes a new member for a working one, or for what a Progress under way says.
				s.reportGroupNow(g)
			}
			continue
		}
		old, existed := s.subs.Get(sub.Pattern)
		if existed && old.Filter != sub.Filter {
			// What was passed under the old terms must not count as owed under the new.
			s.noteChange(nil)
		}
		if existed && old.Scan.Round == sub.Scan.Round && old.Scan.RequestHash == sub.Scan.RequestHash {
			old.Filter = sub.Filter // the scan here is ahead of the stored one
			continue
		}
		if existed {
			sub.Start = old.Start // the stored one is later, if an island made it and it has no anchor
		}
		s.unsubscribe(sub.Pattern)
		s.subs.Set(sub.Pattern, &sub)
		if sub.Scan.Pending {
			s.scans, s.mayBeReplaying = append(s.scans, &sub), s.mayBeReplaying || isRequestedReplay(&sub)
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
	delete(s.finishedScans, pattern)
	return s.subs.Delete(pattern)
}
