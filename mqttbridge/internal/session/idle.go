package session

import (
	"sync"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// spareWork lets the sessions that are busy at one moment share a few structs, which stay in the processor's cache.
var spareWork = sync.Pool{New: func() any { return new(work) }}

// idleState is what an idle session keeps of its work: the own stream's cursor, and the window's last id.
type idleState struct {
	cursor ident.Position
	lastID ident.PacketID
}

// Shrink frees most of the session's memory if it has nothing under way. It changes nothing that the session does, and
// may be called at any time except between a step and its completion.
func (s *Session) Shrink() {
	if s.work == nil || !s.isIdle() {
		return
	}
	s.idle = idleState{s.own.cursor, s.window.lastID}
	windowArrays.free(&s.window.sent, &s.window.array)
	*s.work = work{window: window{inUse: s.window.inUse}, held: holdQueue{ids: s.held.ids}}
	spareWork.Put(s.work)
	s.work = nil
}

// isIdle reports whether work has nothing that matters but what idleState keeps. Each delivery in the window has an id in use.
func (s *Session) isIdle() bool {
	return len(s.window.inUse.words) == 0 && len(s.held.deliveries)+len(s.held.pubrels) == 0 &&
		s.own.exhausted() && !s.own.hasLive && !s.own.paused && len(s.scans) == 0 && !s.replayAborted &&
		len(s.groups) == 0 && s.deniedGroup == "" && !s.commits() &&
		s.island == nil && s.served.IsZero() && s.progressApplied >= s.rejoinProgress
}

// expand undoes Shrink. Each exported method that uses work begins with it, unless the session cannot be idle at that
// call: it completes a step, follows Handle, or is for an island or a client that commits.
func (s *Session) expand() {
	if s.work == nil {
		s.takeSpareWork()
	}
}

func (s *Session) takeSpareWork() {
	s.work = spareWork.Get().(*work)
	s.own.cursor, s.window.lastID = s.idle.cursor, s.idle.lastID
}
