package reader

import (
	"errors"
	"log/slog"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/small"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/options"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/pending"
)

var (
	errReplayOnIsland = errors.New("this node is cut off from its cluster, so a replay could not be complete")
	errSysNotLogged   = env.Cannot("$SYS is not logged, so it cannot be shared, replayed or committed: subscribe with a plain client such as mosquitto_sub, or read /metrics")
)

// changeSubscriptions counts a long packet as several, because its event stays in memory until the client reads.
func (r *Reader) changeSubscriptions(pk *codec.Packet) error {
	const bytesPerWeight = 256
	weight := min(max(len(pk.Filters), 1+pk.FixedHeader.Remaining/bytesPerWeight), limits.Filters)
	return r.request(weight, func() error {
		release, err := r.throttle.AwaitPacket(r.conn.Ctx, len(pk.Filters))
		if err != nil {
			return err
		}
		request := pending.Request{ID: ident.PacketID(pk.PacketID), Weight: weight, Release: release}
		if pk.FixedHeader.Type == packets.Unsubscribe {
			return r.unsubscribe(pk, &request)
		}
		return r.subscribe(pk, &request)
	})
}

func (r *Reader) unsubscribe(pk *codec.Packet, request *pending.Request) error {
	op := new(entry.Unsubscribe)
	for _, f := range pk.Filters {
		_, pattern := options.SplitReplay(f.Filter)
		op.Patterns = append(op.Patterns, pattern)
		r.subscriptions.remove(pattern, &r.conn.Node.Meters)
	}
	r.queue.AddRequest(request)
	return r.conn.Append(op, request.Release)
}

// subscribe appends the filters that the client may have. Even none make an entry, which keeps the SUBACKs in order.
func (r *Reader) subscribe(pk *codec.Packet, request *pending.Request) error {
	if err := r.writer.BeforeSubscribe(); err != nil {
		return err
	}
	op := new(entry.Subscribe)
	request.Codes = make([]byte, len(pk.Filters))
	for i, f := range r.parseFilters(pk) {
		if refusal, refused := errors.AsType[packets.Code](r.check(f, request)); refused {
			request.Refuse(i, refusal)
			r.conn.Node.Meters.RefusedFilters.Add(1)
			continue
		}
		r.subscriptions.add(strings.Clone(f.pattern), &r.conn.Node.Meters)
		filter := r.entryFilter(pk.Filters[i], f)
		op.Filters = append(op.Filters, filter)
		request.Codes[i], request.Appended = byte(filter.QoS), append(request.Appended, i)
	}
	r.queue.AddRequest(request)
	if r.subscribes < env.SetupRequests {
		r.subscribes++
		return r.conn.AppendFor(nil, op, request.Release)
	}
	return r.conn.Append(op, request.Release)
}

// parsedFilter is what one filter of a SUBSCRIBE asks for, or the mistake in it.
type parsedFilter struct {
	pattern string
	options options.Subscribe
	replay  *entry.Replay
	err     error
}

func (r *Reader) parseFilters(pk *codec.Packet) []parsedFilter {
	common, err := options.ParseSubscribe(pk.Properties.User)
	filters := make([]parsedFilter, len(pk.Filters))
	// Filters that ask for the same replay get it together, so a token must suit them all.
	var byReplay map[replay.Options][]*parsedFilter
	for i := range filters {
		f := &filters[i]
		if f.err = err; err == nil {
			f.options, f.pattern, f.err = common.With(pk.Filters[i].Filter)
		}
		if asked := f.options.Replay(); f.err == nil && asked.Any() {
			if byReplay == nil {
				byReplay = map[replay.Options][]*parsedFilter{}
			}
			byReplay[asked] = append(byReplay[asked], f)
		}
	}
	for asked, together := range byReplay {
		var patterns []string
		for _, f := range together {
			patterns = append(patterns, f.pattern)
		}
		parsed, err := asked.Parse(r.conn.Node.Log.Generation(), patterns)
		if err == nil && r.conn.Node.Hub.Fork() != nil {
			err = errReplayOnIsland
		}
		for _, f := range together {
			f.replay, f.err = parsed, err
		}
	}
	return filters
}

// check returns a packets.Code that says why the client cannot have a subscription, or nil if it can.
func (r *Reader) check(f parsedFilter, request *pending.Request) error {
	if f.err != nil {
		return env.Cannot(f.err.Error())
	}
	filter, shared := topic.Shared(f.pattern)
	if !shared {
		filter = f.pattern
	}
	if err := r.conn.Node.Limits.Topic.Check(filter); err != nil {
		return codec.WithReason(packets.ErrTopicFilterInvalid, err.Error())
	}
	if err := r.subscriptions.checkFits(f.pattern, r.conn.Node.Limits.Subscriptions); err != nil {
		return err
	}
	switch {
	case topic.IsReserved(filter) && (shared || f.replay != nil || r.conn.Options.Commits != nil):
		return errSysNotLogged
	case shared && !r.conn.Rights.MayJoinGroup(filter):
		r.conn.LogDenied("refused a shared subscription that is not allowed", f.pattern)
		return env.GroupForbidden(f.pattern)
	case !shared && !r.conn.Rights.MaySubscribe(filter):
		return env.Forbidden("%.200q is not allowed", filter)
	case f.replay != nil:
		return r.checkReplay(filter, request)
	}
	return nil
}

// checkReplay also reserves one of the node's replays, which serves for all filters of the request.
func (r *Reader) checkReplay(filter string, request *pending.Request) error {
	if err := r.conn.CheckReplay(filter); err != nil {
		// Before MQTT 5 a client cannot be told the reason, so the log is the only place to find it.
		const maxWarnings = 8
		level := slog.LevelDebug
		if r.refusedReplays < maxWarnings {
			r.refusedReplays++
			level = slog.LevelWarn
		}
		r.conn.Log(level, "refused a replay", slog.String("cause", err.Error()))
		return err
	}
	request.HasReplaySlot = request.HasReplaySlot || r.writer.ReserveReplay()
	if !request.HasReplaySlot {
		return env.OverLimit("this node has its limit of %d replays under way (--max-replays): try again", r.conn.Node.Limits.Replays)
	}
	return nil
}

func (r *Reader) entryFilter(sub packets.Subscription, f parsedFilter) entry.Filter {
	_, shared := topic.Shared(f.pattern)
	commits := r.conn.Options.Commits != nil
	if commits {
		sub.Qos = 1
	}
	return entry.Filter{
		Pattern:           f.pattern,
		QoS:               ident.QoS(sub.Qos),
		NoLocal:           sub.NoLocal || r.isBridge && !shared,
		RetainAsPublished: sub.RetainAsPublished || r.isBridge,
		RetainHandling:    entry.RetainHandling(sub.RetainHandling),
		ID:                entry.SubscriptionID(sub.Identifier),
		Ordered:           f.options.Order != "" && shared,
		Meta:              f.options.Meta == "true" || commits,
		WantsPastLosses:   shared && commits,
		SkipLate:          f.options.Late != "",
		Replay:            f.replay,
	}
}

// subscriptionSet counts a session's subscriptions, for their limits and for the node's meters.
type subscriptionSet struct {
	patterns      small.Map[string, struct{}]
	shared, bytes int
}

func sizeOf(pattern string) int { return len(pattern) + limits.LevelBytes*topic.Levels(pattern) }

func (s *subscriptionSet) checkFits(pattern string, limit int) error {
	_, shared := topic.Shared(pattern)
	switch _, has := s.patterns.Get(pattern); {
	case has:
	case shared && s.shared >= limits.SharedSubscriptions:
		return env.OverLimit("a session cannot have more than %d shared subscriptions", limits.SharedSubscriptions)
	case limit > 0 && s.patterns.Len() >= limit:
		return env.OverLimit("a session cannot have more than %d subscriptions (--max-subscriptions)", limit)
	case s.bytes+sizeOf(pattern) > limits.FilterBytes:
		return env.OverLimit("a session's filters cannot take more than %d MiB together", limits.FilterBytes/limits.MiB)
	}
	return nil
}

// add keeps pattern, which must therefore not point into the read buffer.
func (s *subscriptionSet) add(pattern string, meters *stats.Clients) {
	if _, has := s.patterns.Get(pattern); !has {
		s.patterns.Set(pattern, struct{}{})
		s.count(pattern, 1, meters)
	}
}

func (s *subscriptionSet) remove(pattern string, meters *stats.Clients) {
	if has := s.patterns.Delete(pattern); has {
		s.count(pattern, -1, meters)
	}
}

func (s *subscriptionSet) count(pattern string, n int, meters *stats.Clients) {
	if _, shared := topic.Shared(pattern); shared {
		s.shared += n
		meters.Shared.Add(n)
	} else {
		meters.Subscriptions.Add(n)
	}
	s.bytes += n * sizeOf(pattern)
}

// stopMetering takes the subscriptions out of the meters, at the end of the connection.
func (s *subscriptionSet) stopMetering(meters *stats.Clients) {
	meters.Shared.Add(-s.shared)
	meters.Subscriptions.Add(s.shared - s.patterns.Len())
}
