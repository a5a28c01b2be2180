package reading_test

import (
	"slices"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/internal/model/ident"
)

type item = reading.Item[*message]

// work is what the program knows of a lane, between its start hook and its stop hook.
type work struct {
	// ready means that the start hook has returned, and the stop hook has not begun.
	ready bool
	// newest is the last position handed out, or the start hook's.
	newest ident.Position
}

// program calls the machine as a Reader's user does, and checks what that user can see.
type program struct {
	m      *reading.Machine[*message]
	config reading.Config
	work   map[reading.Lane]*work
	hook   *reading.Hook
	// handed is all that was read, and pending the commits that have not ended.
	handed, pending []*item
	// kept are the messages that were read, and that may not come again.
	kept map[*message]bool
	// moved are the messages whose lane has gone since they were last read.
	moved map[*message]bool
}

func (p *program) read(t *rapid.T) *item {
	i := p.m.Read()
	if i == nil {
		return nil
	}
	m := i.Message
	switch w := p.work[m.lane]; {
	case p.m.Closing() || p.m.Err() != nil || w == nil || !w.ready:
		t.Fatalf("%+v is handed out outside its grant", m)
	case m.position <= w.newest || p.kept[m]:
		t.Fatalf("%+v is handed out again, or out of order after %d", m, w.newest)
	}
	p.work[m.lane].newest, p.kept[m], p.handed = m.position, true, append(p.handed, i)
	return i
}

func (p *program) commit(i *item) {
	i.Message.done = true
	p.pending = append(p.pending, p.m.Commit(i))
}

// lose takes the news that a lane's grant has ended, and whether a new one came with that.
func (p *program) lose(lane reading.Lane, back bool) {
	for _, i := range p.handed {
		if m := i.Message; m.lane == lane && (!back || p.config.HasHooks) {
			p.kept[m], p.moved[m] = false, p.moved[m] || !back
		}
	}
}

// turnHook begins the next hook, or ends the one that runs. stored gives a start hook's position.
func (p *program) turnHook(t *rapid.T, stored func(reading.Lane) ident.Position) bool {
	if h := p.hook; h != nil {
		var after ident.Position
		if p.hook = nil; h.Stop {
			delete(p.work, h.Lane)
		} else {
			after = stored(h.Lane)
			p.work[h.Lane] = &work{ready: true, newest: after}
		}
		p.m.HookDone(after)
		return true
	}
	h, owed := p.m.NextHook()
	if !owed {
		return false
	}
	if h.Stop != (p.work[h.Lane] != nil) {
		t.Fatalf("%+v is out of turn", h)
	}
	p.hook, p.work[h.Lane] = &h, new(work)
	return true
}

func (p *program) check(t *rapid.T) {
	p.pending = slices.DeleteFunc(p.pending, func(i *item) bool {
		switch state := i.State(); {
		case state == reading.Committed && !i.Message.recorded:
			t.Fatalf("%+v is reported as committed", i.Message)
		case state == reading.Abandoned && !p.moved[i.Message] && p.m.Err() == nil:
			t.Fatalf("the commit of %+v is abandoned, though its lane has not moved", i.Message)
		}
		return i.State() != reading.CommitQueued && i.State() != reading.CommitSent
	})
	uncommitted := map[reading.Lane]int{}
	for _, i := range p.handed {
		if i.State() == reading.HandedOut {
			uncommitted[i.Message.lane]++
		}
	}
	for _, lane := range append(lanes, reading.SessionLane) {
		if got := p.m.Uncommitted(lane); got != uncommitted[lane] {
			t.Fatalf("lane %d counts %d as uncommitted, want %d", lane, got, uncommitted[lane])
		}
	}
	if p.m.Drained() && p.m.Err() == nil && (len(p.pending) > 0 || p.hook != nil) {
		t.Fatal("drained while a commit or a hook is under way")
	}
}
