package writer

// replayState tracks the connection's one slot among the node's replays, which serves for all replays of its own.
type replayState struct {
	hasSlot bool
	// reserved counts the subscribes that rely on the slot and are not yet applied.
	reserved int32
	// checkedRevision is the revision of the client's rights at the last recheckReplays.
	checkedRevision uint64
}

// ReserveReplay holds the slot for one subscribe. It reports false if the node has its limit of replays.
func (w *Writer) ReserveReplay() bool {
	w.lock()
	defer w.unlock()
	w.replays.hasSlot = w.replays.hasSlot || w.Shared.Replays.Take(w.node.Limits.Replays)
	if w.replays.hasSlot {
		w.replays.reserved++
	}
	return w.replays.hasSlot
}

// updateReplaySlot frees the slot of a replay that has ended or stalled. One that goes on gets it back whatever the limit.
func (w *Writer) updateReplaySlot() {
	wanted := !w.finished && (w.replays.reserved > 0 || !w.stall.stalled && w.session.Replaying())
	switch {
	case wanted && !w.replays.hasSlot:
		w.Shared.Replays.Take(0)
	case !wanted && w.replays.hasSlot:
		w.Shared.Replays.Release()
	}
	w.replays.hasSlot = wanted
}

// recheckReplays gives up the unfinished replays that are no longer allowed, and ends the connection to say so.
// Otherwise the rest of their history would be left out silently.
func (w *Writer) recheckReplays() {
	revision := w.Conn.Rights.Revision()
	if revision == w.replays.checkedRevision || w.finished || !w.session.Replaying() {
		return
	}
	w.replays.checkedRevision = revision
	w.session.AbortReplays(func(filter string) bool {
		err := w.Conn.CheckReplay(filter)
		if err != nil {
			w.Conn.End(err)
		}
		return err != nil
	})
}
