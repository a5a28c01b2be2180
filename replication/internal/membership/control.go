package membership

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/member"
	"github.com/braidmq/braidmq/replication/internal/link"
)

// controlTimeout bounds one question and its answer.
const controlTimeout = 10 * time.Second

// question is what one node asks another. Every answer describes the answerer.
type question struct {
	// Seat asks the leader to seat the caller.
	Seat bool `json:"seat"`
}

type description struct {
	Peer       member.Peer      `json:"peer"`
	Generation ident.Generation `json:"generation"`
	Expect     int              `json:"expect"`
	Founders   []member.ID      `json:"founders"`
	CaughtUp   bool             `json:"caught_up"`
	// Rules is the highest rules level that the node can apply.
	Rules int `json:"rules"`
	// Refusal says why the caller will never be seated, and Wait why not yet.
	Refusal string `json:"refusal,omitempty"`
	Wait    string `json:"wait,omitempty"`
}

func (a *Agent) describe(ctx context.Context, p member.Peer) (description, error) {
	return a.ask(ctx, p, question{})
}

func (a *Agent) ask(ctx context.Context, p member.Peer, q question) (description, error) {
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

func (a *Agent) answer(conn net.Conn, from member.Peer) {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
	defer cancel()
	var q question
	if conn.SetDeadline(time.Now().Add(controlTimeout)) != nil || link.ReadJSON(conn, &q) != nil {
		return
	}
	d := description{
		Peer:       a.Directory.Self(),
		Generation: a.Directory.Generation(),
		Expect:     a.Expect,
		CaughtUp:   a.CaughtUp(),
		Rules:      limits.Rules,
	}
	if founders := a.founders.Load(); founders != nil {
		d.Founders = *founders
	}
	if group := a.group.Load(); q.Seat && group != nil && group.Leader() == d.Peer.ID {
		if err := a.seat(ctx, group, from); errors.Is(err, errNameTaken) {
			d.Refusal = err.Error()
		} else if err != nil {
			d.Wait = err.Error()
		}
	}
	_ = link.WriteJSON(conn, d) // the caller asks again
}
