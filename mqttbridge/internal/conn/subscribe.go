package conn

import (
	"errors"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

// subscribe appends the filters that are granted. Even none go through the log,
// which keeps the SUBACKs in order.
func (r *reader) subscribe(pk *codec.Packet) error {
	applied, err := r.awaitFilterTurn(len(pk.Filters))
	if err != nil {
		return err
	}
	if err := r.writer.beforeSubscribe(); err != nil {
		return err
	}
	op, answer := new(entry.Subscribe), request{id: ident.PacketID(pk.PacketID), codes: make([]byte, len(pk.Filters)), weight: weightOf(pk), applied: applied}
	for i, w := range r.wishes(pk) {
		if r.terms.commits != nil {
			pk.Filters[i].Qos = 1
		}
		if refusal, refused := errors.AsType[packets.Code](r.grant(w, &answer)); refused {
			answer.refuse(i, refusal)
			r.Meters.RefusedFilters.Add(1)
		} else {
			answer.codes[i], answer.asked = pk.Filters[i].Qos, append(answer.asked, i)
			op.Filters = append(op.Filters, r.filter(pk.Filters[i], w))
		}
	}
	r.desk.ask(answer)
	return r.append(op, applied)
}

// wish is what one filter of a SUBSCRIBE asks for, or why it cannot be had.
type wish struct {
	pattern string
	options options
	replay  *entry.Replay
	err     error
}

func (r *reader) wishes(pk *codec.Packet) []wish {
	common, err := optionsOf(pk.Properties.User)
	wishes := make([]wish, len(pk.Filters))
	// Filters that ask for the same replay get it together, so a token must suit them all.
	var together map[replay.Options][]int
	for i, f := range pk.Filters {
		w := &wishes[i]
		if w.err = err; err == nil {
			w.options, w.pattern, w.err = common.with(f.Filter)
		}
		if asked := w.options.replay(); w.err == nil && asked.Any() {
			if together == nil {
				together = map[replay.Options][]int{}
			}
			together[asked] = append(together[asked], i)
		}
	}
	for asked, members := range together {
		var patterns []string
		for _, i := range members {
			patterns = append(patterns, wishes[i].pattern)
		}
		parsed, err := asked.Parse(r.Log.Generation(), patterns)
		if err == nil && r.Hub.Fork() != nil {
			err = errNoReplay
		}
		for _, i := range members {
			wishes[i].replay, wishes[i].err = parsed, err
		}
	}
	return wishes
}

func (r *reader) filter(f packets.Subscription, w wish) entry.Filter {
	_, shared := topic.Shared(w.pattern)
	return entry.Filter{
		Pattern:           w.pattern,
		QoS:               ident.QoS(f.Qos),
		NoLocal:           f.NoLocal || r.bridge && !shared,
		RetainAsPublished: f.RetainAsPublished || r.bridge,
		RetainHandling:    entry.RetainHandling(f.RetainHandling),
		ID:                entry.SubscriptionID(f.Identifier),
		Ordered:           w.options.order != "" && shared,
		Meta:              w.options.meta == "true" || r.terms.commits != nil,
		WantsPastLosses:   shared && r.terms.commits != nil,
		SkipLate:          w.options.late != "",
		Replay:            w.replay,
	}
}

// grant counts a subscription, or says why the client cannot have it.
func (r *reader) grant(w wish, answer *request) error {
	filter, shared := topic.Shared(w.pattern)
	if !shared {
		filter = w.pattern
	}
	if w.err != nil {
		return cannot(w.err.Error())
	}
	if err := r.Limits.Topic.Check(filter); err != nil {
		return codec.WithReason(packets.ErrTopicFilterInvalid, err.Error())
	}
	if err := r.roster.check(w.pattern, r.Limits.Subscriptions); err != nil {
		return err
	}
	switch {
	case topic.IsReserved(filter) && (shared || w.replay != nil || r.terms.commits != nil):
		return errUnlogged
	case shared && !r.pass.MayJoin(filter):
		r.logDenied("refused a shared subscription that is not allowed", w.pattern)
		return notInGroup(w.pattern)
	case !shared && !r.pass.MaySubscribe(filter):
		return forbidden("%.200q is not allowed", filter)
	case w.replay != nil:
		if err := r.grantReplay(filter, answer); err != nil {
			return err
		}
	}
	r.roster.add(strings.Clone(w.pattern), &r.Meters)
	return nil
}

// grantReplay takes one place among the node's replays for all filters of a SUBSCRIBE.
func (r *reader) grantReplay(filter string, answer *request) error {
	if refusal, refused := r.checkReplay(filter); refused {
		r.logRefusedReplay(refusal)
		return refusal
	}
	if !answer.replays {
		if answer.replays = r.writer.askReplay(); !answer.replays {
			return overLimit("this node has its limit of %d replays under way (--max-replays): try again", r.Limits.Replays)
		}
	}
	return nil
}

func (r *reader) unsubscribe(pk *codec.Packet) error {
	applied, err := r.awaitFilterTurn(len(pk.Filters))
	if err != nil {
		return err
	}
	op := new(entry.Unsubscribe)
	for _, f := range pk.Filters {
		_, pattern := splitReplay(f.Filter)
		op.Patterns = append(op.Patterns, pattern)
		r.roster.remove(pattern, &r.Meters)
	}
	r.desk.ask(request{id: ident.PacketID(pk.PacketID), weight: weightOf(pk), applied: applied})
	return r.append(op, applied)
}
