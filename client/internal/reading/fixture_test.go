package reading_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// fixture drives a machine step by step. Each message is just its position, and all are in one lane.
type fixture struct {
	*testing.T
	m       *reading.Machine[ident.Position]
	lane    reading.Lane
	serial  extension.Serial
	awaited ident.PacketID
	items   map[ident.Position]*reading.Item[ident.Position]
}

// newFixture returns a machine that has subscribed. In a group it holds no lane yet.
func newFixture(t *testing.T, config reading.Config) *fixture {
	s := &fixture{T: t, m: reading.New[ident.Position](config), lane: reading.SessionLane, items: map[ident.Position]*reading.Item[ident.Position]{}}
	s.m.Connected(false, 0)
	if s.m.Subscribed(); config.Group != "" {
		s.lane = 7
		s.expectRequest("{}")
		s.confirm()
	}
	return s
}

func (s *fixture) equal(what string, got, want any) {
	s.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.Fatalf("%s: %v, want %v", what, got, want)
	}
}

func (s *fixture) reconnect() {
	s.m.Disconnected()
	s.m.Connected(true, 0)
	s.serial = 0
}

func (s *fixture) notice(grant ident.Grant, stop bool) {
	s.m.SetGrants([]extension.Grant{{Lane: ident.Lane(s.lane), Grant: grant, Stop: stop}}, deadline)
}

// expectNextHook checks the next hook: "start", "stop", "lost" or "none".
func (s *fixture) expectNextHook(want string) {
	s.Helper()
	got := "none"
	switch h, ok := s.m.NextHook(); {
	case !ok:
	case !h.Stop:
		got = "start"
	case h.Lost && !h.StillHeld():
		got = "lost"
	default:
		got = "stop"
		s.equal("the deadline", h.Deadline, deadline)
	}
	s.equal("the next hook", got, want)
}

// runHooks checks all the hooks that are owed.
func (s *fixture) runHooks(want ...string) {
	s.Helper()
	for _, hook := range want {
		s.expectNextHook(hook)
		s.m.HookDone(0)
	}
	s.expectNextHook("none")
}

func (s *fixture) deliver(positions ...ident.Position) {
	for _, p := range positions {
		s.serial++
		s.m.Deliver(reading.Delivery[ident.Position]{Message: p, ID: ident.PacketID(s.serial), Serial: s.serial, Position: p, Lane: s.lane})
	}
}

func (s *fixture) reads(want ...ident.Position) {
	s.Helper()
	var got []ident.Position
	for i := s.m.Read(); i != nil; i = s.m.Read() {
		got, s.items[i.Message] = append(got, i.Message), i
	}
	s.equal("read", got, want)
}

// handOut has the program read these messages, in a group under grant 1.
func (s *fixture) handOut(positions ...ident.Position) {
	s.Helper()
	if s.lane != reading.SessionLane {
		s.notice(1, false)
		s.runHooks("start")
	}
	s.deliver(positions...)
	s.reads(slices.Clone(positions)...)
}

func (s *fixture) commit(positions ...ident.Position) {
	for _, p := range positions {
		s.items[p] = s.m.Commit(s.items[p])
	}
}

// expectRequest checks the next request, or with "" that there is none.
func (s *fixture) expectRequest(want string) {
	s.Helper()
	s.expectRequestWithin(100, want)
}

func (s *fixture) expectRequestWithin(limit int, want string) {
	s.Helper()
	got := ""
	if id, r, ok := s.m.NextRequest(limit); ok {
		s.awaited, got = id, string(r.Encode())
	}
	s.equal("the request", got, want)
}

func (s *fixture) confirm() { s.m.Confirmed(s.awaited) }

func (s *fixture) expectState(want reading.State, positions ...ident.Position) {
	s.Helper()
	for _, p := range positions {
		s.equal(fmt.Sprint("the state of ", p), s.items[p].State(), want)
	}
}

var (
	alone   = reading.Config{}
	grouped = reading.Config{Group: group}
	hooked  = reading.Config{Group: group, HasHooks: true}
)

type row struct {
	name   string
	config reading.Config
	script func(*fixture)
}

func play(t *testing.T, rows []row) {
	for _, r := range rows {
		t.Run(r.name, func(t *testing.T) { r.script(newFixture(t, r.config)) })
	}
}
