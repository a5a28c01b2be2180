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
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

const controlTimeout = 10 * time.Second

// request is sent as JSON on a peernet.Control connection. An empty one asks only for the status that every response
// has. Older releases use the same JSON names.
type request struct {
	// Join asks the leader to add the caller as a member.
	Join bool `json:"seat"`
	// OnlyIfMember is set by a caller that has been a member, and has no unshipped messages.
	OnlyIfMember bool `json:"only_if_member,omitempty"`
	// Rules is the highest level that a caller which sets Join can apply. Zero means 1.
	Rules ident.RulesLevel `json:"rules,omitempty"`
	// Remove asks the leader to remove a member. Stop is how the leader tells that member to shut down.
	Remove member.ID `json:"remove,omitempty"`
	Stop   bool      `json:"dismiss,omitempty"`
	// Report asks for a member.Report, on behalf of an operator.
	Report bool `json:"report,omitempty"`
	// Watch asks the node to keep the connection open for as long as it runs.
	Watch bool `json:"watch,omitempty"`
}

// response has the status of the node that answers, and the outcome of the request.
type response struct {
	Peer       member.Peer      `json:"peer"`
	Generation ident.Generation `json:"generation"`
	Expect     int              `json:"expect"`
	Founders   []member.ID      `json:"founders"`
	CaughtUp   bool             `json:"caught_up"`
	// Clock is the node's own wall clock, without any correction.
	Clock ident.CommitTime `json:"clock"`
	// Rules is the highest rules level that the node can apply.
	Rules ident.RulesLevel `json:"rules"`
	// Stopping says that the leader has told the node to stop.
	Stopping bool `json:"dismissed,omitempty"`
	// Leaving says that the node has shipped all that it had, and asks to be removed.
	Leaving bool `json:"resigning,omitempty"`
	// Removed says that the node in request.Remove is no member, and that this is committed.
	Removed bool `json:"removed,omitempty"`
	// Refusal says why the leader will never do what was asked. Wait says why it cannot do so yet.
	Refusal string `json:"refusal,omitempty"`
	Wait    string `json:"wait,omitempty"`

	Report *member.Report `json:"report,omitempty"`
	// Watch is the whole answer to a watch. An older release sends its status instead, and closes the connection.
	Watch *watchInfo `json:"watch,omitempty"`
}

// refusal is an error that a retry will not fix.
type refusal struct{ error }

func (m *Manager) ask(ctx context.Context, p member.Peer, req request) (response, error) {
	if self := m.NodeFile.Self(); p.ID == self.ID { // A node may have no route to its own advertised address.
		return m.respond(ctx, req, self), nil
	}
	var resp response
	conn, err := m.Mux.DialAddr(ctx, p.Addr, p.ID, peernet.Control)
	if err != nil {
		return resp, err
	}
	conn = peernet.CloseWith(ctx, conn)
	defer conn.Close()
	if err := errors.Join(conn.SetDeadline(time.Now().Add(controlTimeout)), peernet.WriteJSON(conn, req)); err != nil {
		return resp, err
	}
	err = peernet.ReadJSON(conn, &resp)
	return resp, err
}

func (m *Manager) askStatus(ctx context.Context, p member.Peer) (response, error) {
	return m.ask(ctx, p, request{})
}

// askAll sends req to all the peers at once, and yields the responses of those that answer, as they arrive.
func (m *Manager) askAll(ctx context.Context, peers []member.Peer, req request) iter.Seq2[member.ID, response] {
	return func(yield func(member.ID, response) bool) {
		var asking sync.WaitGroup
		defer asking.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		responses, errs, done := make([]response, len(peers)), make([]error, len(peers)), make(chan int, len(peers))
		for i, p := range peers {
			asking.Go(func() {
				responses[i], errs[i] = m.ask(ctx, p, req)
				done <- i
			})
		}
		for range peers {
			if i := <-done; errs[i] == nil && !yield(peers[i].ID, responses[i]) {
				return
			}
		}
	}
}

func (m *Manager) peersOf(members []member.Membership) (peers []member.Peer) {
	for _, s := range members {
		if p := m.NodeFile.peer(s.ID); p.Addr != "" {
			peers = append(peers, p)
		}
	}
	return peers
}

func (m *Manager) serveControl(conn net.Conn, from member.Peer) {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
	defer cancel()
	var req request
	if conn.SetDeadline(time.Now().Add(controlTimeout)) != nil || peernet.ReadJSON(conn, &req) != nil {
		return
	}
	if req.Watch {
		m.serveWatch(conn)
		return
	}
	_ = peernet.WriteJSON(conn, m.respond(ctx, req, from)) // If this fails, the caller asks again.
}

func (m *Manager) respond(ctx context.Context, req request, from member.Peer) response {
	resp := response{
		Peer:       m.NodeFile.Self(),
		Generation: m.NodeFile.Generation(),
		Expect:     m.Expect,
		CaughtUp:   m.CaughtUp(),
		Clock:      ident.CommitTimeOf(m.Now()),
		Rules:      ruleset.Latest,
		Stopping:   m.stopRequested.Err() != nil,
		Leaving:    m.leaving.Load(),
	}
	if founders := m.founders.Load(); founders != nil {
		resp.Founders = *founders
	}
	if report := m.report.Load(); req.Report && report != nil {
		resp.Report = new((*report)())
	}

	var err error
	switch group := m.group.Load(); {
	case group == nil:
	case req.Stop && group.Leader() == from.ID:
		m.requestStop()
	case req.Join && group.Leads():
		err = m.addMember(ctx, group, from, req)
	case req.Remove != "" && group.Leads():
		err = m.tryRemove(ctx, group, req.Remove)
		resp.Removed = err == nil
	}
	if _, final := errors.AsType[refusal](err); final {
		resp.Refusal = err.Error()
	} else if err != nil {
		resp.Wait = err.Error()
	}
	return resp
}

// ReportWith sets the function that makes this node's answer to Reports.
func (m *Manager) ReportWith(report func() member.Report) { m.report.Store(&report) }

// Reports asks all live members at once. A report is nil if its member does not answer before ctx ends.
func (m *Manager) Reports(ctx context.Context, members []member.Member) []*member.Report {
	reports := make([]*member.Report, len(members))
	var asking sync.WaitGroup
	for i, target := range members {
		if target.Alive {
			asking.Go(func() {
				if resp, err := m.ask(ctx, member.Peer{ID: target.ID, Addr: target.Addr}, request{Report: true}); err == nil {
					reports[i] = resp.Report
				}
			})
		}
	}
	asking.Wait()
	return reports
}

// MemberInfo is what a member reports of its clock and its release.
type MemberInfo struct {
	ID member.ID
	// Clock is the member's wall clock. It runs on from the answer's arrival, so a slow answer
	// makes a clock seem behind and never ahead.
	Clock *ident.CommitClock
	// Rules is the highest rules level that the member can apply.
	Rules ident.RulesLevel
}

// PollMembers asks all other members at once, and yields their answers as they arrive.
func (m *Manager) PollMembers(ctx context.Context, members []member.Membership) iter.Seq[MemberInfo] {
	return func(yield func(MemberInfo) bool) {
		others := slices.DeleteFunc(m.peersOf(members), func(p member.Peer) bool { return p.ID == m.NodeFile.Self().ID })
		for id, resp := range m.askAll(ctx, others, request{}) {
			if !yield(MemberInfo{ID: id, Clock: ident.NewCommitClock(resp.Clock), Rules: resp.Rules}) {
				return
			}
		}
	}
}
