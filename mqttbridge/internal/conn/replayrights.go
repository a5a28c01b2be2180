package conn

import (
	"fmt"
	"log/slog"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth/acl"
)

// replayWarnings is how many of one connection's refused replays are logged as warnings.
const replayWarnings = 8

// checkReplay says why the client may not replay a filter, if it may not.
func (c *conn) checkReplay(filter string) (refusal packets.Code, refused bool) {
	switch {
	case !c.pass.HasReplayRule(filter):
		section := "above the first user line"
		if c.pass.User != "" {
			section = fmt.Sprintf("under %.261q", "user "+c.pass.User)
		}
		return forbidden("a replay needs an ACL rule of its own: add %.1024q %s", "topic read "+acl.ReplayPrefix+filter, section), true
	case c.pass.HooksOverlookReplays():
		return forbidden("a replay needs an ACL rule of its own: give the hooks a rule for %.1024q, and set HooksCheckReplays", acl.ReplayPrefix+filter), true
	case !c.pass.MaySubscribe(acl.ReplayPrefix + filter):
		return forbidden("a replay needs an ACL rule of its own: a hook must allow reading %.1024q", acl.ReplayPrefix+filter), true
	}
	return packets.Code{}, false
}

// logRefusedReplay is the only place where a client before MQTT 5 leaves a trace of the reason.
func (r *reader) logRefusedReplay(refusal packets.Code) {
	level := slog.LevelDebug
	if r.refusedReplays++; r.refusedReplays <= replayWarnings {
		level = slog.LevelWarn
	}
	r.log(level, "refused a replay", slog.String("cause", refusal.Reason))
}

// reviewReplays gives up the unfinished replays that have lost their rule, and ends the connection
// to say so. Otherwise the rest of their history would be left out without a word. It looks once
// for each connection and each reload. Its caller holds w.mu.
func (w *writer) reviewReplays() {
	edition := w.pass.Revision()
	if edition == w.replaysReviewed || w.finished || !w.session.Replaying() {
		return
	}
	w.replaysReviewed = edition
	w.session.CutReplays(func(filter string) bool {
		refusal, refused := w.checkReplay(filter)
		if refused {
			w.end(refusal)
		}
		return refused
	})
}
