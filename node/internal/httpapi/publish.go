package httpapi

import (
	"context"
	"net/http"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

// publish answers when an MQTT client would get its PUBACK.
func (a *API) publish(w http.ResponseWriter, r *request) error {
	return a.withBody(w, r, func(body []byte) error {
		ctx, cancel := withWriteTimeout(r.Context(), len(body))
		defer cancel()
		if err := a.awaitServing(ctx, !a.LocalAck); err != nil {
			return err
		}
		p := &entry.Publish{Topic: r.topic(), QoS: 1, Retain: r.isTrue("retain"), Payload: body}
		if r.query.Get("qos") == "0" {
			p.QoS = 0
		}
		if a.LocalAck {
			if err := a.appendUntilSynced(ctx, p); err != nil {
				return err
			}
			return reply(w, api.Receipt{Ack: ackLocal})
		}
		written, err := a.appendUntilApplied(ctx, p)
		if err != nil {
			return err
		}
		return reply(w, a.receipt(written))
	})
}

// appendUntilSynced returns once p is on this node's disk.
func (a *API) appendUntilSynced(ctx context.Context, p *entry.Publish) error {
	synced := wake.NewSignal()
	if err := a.Replicator.Append(ctx, entry.Entry{Epoch: a.Replicator.NewEpoch(ident.Epoch{}), Op: p}, synced.Raise); err != nil {
		return a.unavailable(err)
	}
	if !wake.Await(ctx, synced) {
		return unknownOutcome(ctx)
	}
	return nil
}

// appendUntilApplied returns p's message once this node has applied it, or nil if apply dropped p because of p.Expects.
func (a *API) appendUntilApplied(ctx context.Context, p *entry.Publish) (*state.Message, error) {
	var outranked ident.Epoch
	if p.Expects != nil {
		outranked = ident.Epoch(*p.Expects)
	}
	p.AwaitsQuorum, p.Confirm = true, true
	epoch, outcome := a.Replicator.NewEpoch(outranked), make(chan *state.Message, 1)
	a.outcomes.Store(epoch, outcome)
	defer a.outcomes.Delete(epoch)
	if err := a.Replicator.Append(ctx, entry.Entry{Epoch: epoch, Op: p}, nil); err != nil {
		return nil, a.unavailable(err)
	}
	select {
	case m := <-outcome:
		return m, nil
	case <-ctx.Done():
		return nil, unknownOutcome(ctx)
	}
}

// passOutcomes answers the calls of appendUntilApplied.
func (a *API) passOutcomes(applied state.Applied) {
	for _, event := range applied.Events {
		if written, ok := event.(state.Written); ok {
			if outcome, ok := a.outcomes.LoadAndDelete(written.Epoch); ok {
				outcome.(chan *state.Message) <- written.Message
			}
		}
	}
}

func (a *API) receipt(m *state.Message) api.Receipt {
	return api.Receipt{
		Ack: ackQuorum, Version: m.Stamp.String(), Position: m.Position,
		Token: token.Plain(m.Position).Text(a.Replicator.Generation()),
	}
}
