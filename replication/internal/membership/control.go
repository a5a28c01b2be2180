package membership

import (
	"context"
	"errors"
	"iter"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/replication/internal/link"
)

// controlTimeout bounds one question and its answer.
const controlTimeout = 10 * time.Second

// question is what one node asks another. Every answer describes the answerer.
type question struct {
	// Seat asks the leader to seat the caller.
	Seat bool `json:"seat"`
	// OnlyIfMember is set by a caller that has had a seat, and has nothing to bring back.
	OnlyIfMember bool `json:"only_if_member,omitempty"`
	// Rules is the highest level that a caller which asks for a seat can apply. Zero means 1.
	Rules ident.RulesLevel `json:"rules,omitempty"`
	// Remove asks the leader to take a member's seat, and Dismiss is how the leader tells it to go.
	Remove  member.ID `json:"remove,omitempty"`
	Dismiss bool      `json:"dismiss,omitempty"`
	// Report asks how the node stands, for an operator.
	Report bool `json:"report,omitempty"`
}

type description struct {
	Peer       member.Peer      `json:"peer"`
	Generation ident.Generation `json:"generation"`
	Expect     int              `json:"expect"`
	Founders   []member.ID      `json:"founders"`
	CaughtUp   bool             `json:"caught_up"`
	// Clock is the node's wall clock, right or wrong.
	Clock ident.CommitTime `json:"clock"`
	// Rules is the highest rules level that the node can apply.
	Rules ident.RulesLevel `json:"rules"`
	// Dismissed says that the node has been told to go.
	Dismissed bool `json:"dismissed,omitempty"`
	// Resigning says that the node has shipped all that it had, and wants its seat taken.
	Resigning bool `json:"resigning,omitempty"`
	// Removed says that the member asked about has no seat, and that this is committed.
	Removed bool `json:"removed,omitempty"`
	// Refusal says why the leader will not do what was asked, and Wait why not yet.
	Refusal string `json:"refusal,omitempty"`
	Wait    string `json:"wait,omitempty"`

	Report *member.Report `json:"report,omitempty"`
}

// refusal is an error that asking again will not mend.
type refusal struct{ error }

func (a *Agent) ask(ctx context.Context, p member.Peer, q question) (description, error) {
	if self := a.Directory.Self(); p.ID == self.ID { // it may have no route to its own advertised address
		return a.respond(ctx, q, self), nil
	}
	var d description
	conn, err := a.Mux.DialAddr(ctx, p.Addr, p.ID, link.Control)
	if err != nil {
		return d, err
	}
	conn = link.CloseWith(ctx, conn)
	defer conn.Close()
	if err := errors.Join(conn.SetDeadline(time.Now().Add(controlTimeout)), link.WriteJSON(conn, q)); err != nil {
		return d, err
	}
	err = link.ReadJSON(conn, &d)
	return d, err
}

func (a *Agent) describe(ctx context.Context, p member.Peer) (description, error) {
	return a.ask(ctx, p, question{})
}

// askAll sends q to all the peers at once, and yields the answers as they arrive. It leaves out
// the peers that fail to answer.
func (a *Agent) askAll(ctx context.Context, peers []member.Peer, q question) iter.Seq2[member.ID, description] {
	return func(yield func(member.ID, description) bool) {
		var asking sync.WaitGroup
		defer asking.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		answers, errs, done := make([]description, len(peers)), make([]error, len(peers)), make(chan int, len(peers))
		for i, p := range peers {
			asking.Go(func() {
				answers[i], errs[i] = a.ask(ctx, p, q)
				done <- i
			})
		}
		for range peers {
			if i := <-done; errs[i] == nil && !yield(peers[i].ID, answers[i]) {
				return
			}
		}
	}
}

// peersOf returns the members at their last known addresses. It leaves out those without one.
func (a *Agent) peersOf(seats []member.Seat) (peers []member.Peer) {
	for _, seat := range seats {
		if p := a.Directory.peer(seat.ID); p.Addr != "" {
			peers = append(peers, p)
		}
	}
	return peers
}

func (a *Agent) answer(conn net.Conn, from member.Peer) {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
	defer cancel()
	var q question
	if conn.SetDeadline(time.Now().Add(controlTimeout)) != nil || link.ReadJSON(conn, &q) != nil {
		return
	}
	_ = link.WriteJSON(conn, a.respond(ctx, q, from)) // the caller asks again
}

func (a *Agent) respond(ctx context.Context, q question, from member.Peer) description {
	d := description{
		Peer:       a.Directory.Self(),
		Generation: a.Directory.Generation(),
		Expect:     a.Expect,
		CaughtUp:   a.CaughtUp(),
		Clock:      ident.CommitTimeOf(a.Now()),
		Rules:      ruleset.Latest,
		Dismissed:  a.dismissed.Err() != nil,
		Resigning:  a.resigning.Load(),
	}
	if founders := a.founders.Load(); founders != nil {
		d.Founders = *founders
	}
	if report := a.report.Load(); q.Report && report != nil {
		d.Report = new((*report)())
	}
	a.act(ctx, q, from, &d)
	return d
}

// act does what a peer asks about the seats, if it is this node's to do.
func (a *Agent) act(ctx context.Context, q question, from member.Peer, answer *description) {
	var err error
	switch group := a.group.Load(); {
	case group == nil:
	case q.Dismiss && group.Leader() == from.ID:
		a.dismiss()
	case q.Seat && group.Leads():
		err = a.seat(ctx, group, from, q)
	case q.Remove != "" && group.Leads():
		err = a.unseat(ctx, group, q.Remove)
		answer.Removed = err == nil
	}
	if _, final := errors.AsType[refusal](err); final {
		answer.Refusal = err.Error()
	} else if err != nil {
		answer.Wait = err.Error()
	}
}

// ReportWith sets what this node tells a member that asks how it stands.
func (a *Agent) ReportWith(report func() member.Report) { a.report.Store(&report) }

// Reports asks all the members at once. One that does not answer before ctx ends has nil.
func (a *Agent) Reports(ctx context.Context, members []member.Member) []*member.Report {
	reports := make([]*member.Report, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		if m.Alive {
			asking.Go(func() {
				if d, err := a.ask(ctx, member.Peer{ID: m.ID, Addr: m.Addr}, question{Report: true}); err == nil {
					reports[i] = d.Report
				}
			})
		}
	}
	asking.Wait()
	return reports
}

// Answer is what a member says of its clock and its release.
type Answer struct {
	ID member.ID
	// Clock is its wall clock. It runs on from the answer's arrival, so a slow answer makes
	// a clock seem behind and never ahead.
	Clock *ident.CommitClock
	// Rules is the highest level that it can apply.
	Rules ident.RulesLevel
}

// Survey asks the other members at once, and yields their answers as they arrive.
func (a *Agent) Survey(ctx context.Context, seats []member.Seat) iter.Seq[Answer] {
	return func(yield func(Answer) bool) {
		others := slices.DeleteFunc(a.peersOf(seats), func(p member.Peer) bool { return p.ID == a.Directory.Self().ID })
		for id, d := range a.askAll(ctx, others, question{}) {
			if !yield(Answer{ID: id, Clock: ident.NewCommitClock(d.Clock), Rules: d.Rules}) {
				return
			}
		}
	}
}
