package session_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// backlogReader is a client that commits, and its session, whose backlog never ends.
type backlogReader struct {
	*session.Session
	fed    ident.Position
	unread []session.Delivery
	// progresses counts those that were urgent, and listed is how many deliveries the last one had in flight.
	progresses, listed int
}

// settle sends all that it can, and applies each progress that is urgent.
func (r *backlogReader) settle() {
	for {
		switch d, step := r.Next(0); {
		case step == session.Publish:
			r.unread = append(r.unread, d)
		case r.NeedsInput(""):
			r.fed++
			feed(r.Session, r.fed, 1)
		case r.Urgency() == session.Now:
			r.progresses, r.listed = r.progresses+1, len(r.Progress().Inflight)
			r.Handle(state.SessionEvent{Change: state.ProgressApplied{}})
		default:
			return
		}
	}
}

// readAndCommit reads up to limit of the deliveries that have arrived.
func (r *backlogReader) readAndCommit(limit int) (read int) {
	var serials []extension.Serial
	for ; len(r.unread) > 0 && len(serials) < limit; r.unread = r.unread[1:] {
		r.Acknowledge(session.Ack{Kind: session.Puback, ID: r.unread[0].ID})
		serials = append(serials, r.unread[0].Serial)
	}
	r.settle()
	r.Commit(1, extension.CommitRequest{Deliveries: extension.Merge(serials)})
	r.settle()
	return len(serials)
}

func TestWindowFollowsTheSizeOfAClientsCommits(t *testing.T) {
	conn := session.Connection{Window: limits.Window, Persistent: true, Commits: &session.CommitOptions{Bytes: limits.UnreadBytes}}
	r := backlogReader{Session: session.New(conn, state.Session{}, []state.Subscription{{Filter: entry.Filter{Pattern: "#", QoS: 1}}})}
	r.settle()
	const commits = 2 * limits.Window
	r.progresses = 0
	for range commits {
		if r.readAndCommit(1) != 1 {
			t.Fatal("the client has nothing to read")
		}
	}
	if r.progresses != commits || r.listed > 32 {
		t.Errorf("%d commits of one message took %d progresses, and the last listed %d deliveries", commits, r.progresses, r.listed)
	}

	for range 8 {
		r.readAndCommit(limits.Uncommitted)
	}
	if read := r.readAndCommit(limits.Uncommitted); read != limits.Window {
		t.Errorf("a client that commits all that it has gets %d at a time, want %d", read, limits.Window)
	}
}
