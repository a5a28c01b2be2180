package reading_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// scene drives a machine by hand. Its messages are their positions, and come in one lane.
type scene struct {
	*testing.T
	m       *reading.Machine[ident.Position]
	lane    reading.Lane
	serial  extension.Serial
	awaited ident.PacketID
	items   map[ident.Position]*reading.Item[ident.Position]
}

// newScene has subscribed. In a group it holds no lane yet.
func newScene(t *testing.T, config reading.Config) *scene {
	s := &scene{T: t, m: reading.New[ident.Position](config), lane: reading.Own, items: map[ident.Position]*reading.Item[ident.Position]{}}
	s.m.Connected(false, 0)
	if s.m.Subscribed(); config.Group != "" {
		s.lane = 7
		s.asks("{}")
		s.confirm()
	}
	return s
}

func (s *scene) equal(what string, got, want any) {
	s.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.Fatalf("%s: %v, want %v", what, got, want)
	}
}

func (s *scene) reconnect() {
	s.m.Disconnected()
	s.m.Connected(true, 0)
	s.serial = 0
}

func (s *scene) notice(grant ident.Grant, stop bool) {
	s.m.Noticed([]extension.Grant{{Lane: ident.Lane(s.lane), Grant: grant, Stop: stop}}, deadline)
}

// begins checks the next hook: "start", "stop", "lost" or "none".
func (s *scene) begins(want string) {
	s.Helper()
	got := "none"
	switch h, ok := s.m.NextHook(); {
	case !ok:
	case !h.Stop:
		got = "start"
	case h.Lost && !h.Holds():
		got = "lost"
	default:
		got = "stop"
		s.equal("the deadline", h.Deadline, deadline)
	}
	s.equal("the next hook", got, want)
}

// runs checks all the hooks that are owed.
func (s *scene) runs(want ...string) {
	s.Helper()
	for _, hook := range want {
		s.begins(hook)
		s.m.HookDone(0)
	}
	s.begins("none")
}

func (s *scene) deliver(positions ...ident.Position) {
	for _, p := range positions {
		s.serial++
		s.m.Deliver(reading.Delivery[ident.Position]{Message: p, ID: ident.PacketID(s.serial), Serial: s.serial, Position: p, Lane: s.lane})
	}
}

func (s *scene) reads(want ...ident.Position) {
	s.Helper()
	var got []ident.Position
	for i := s.m.Read(); i != nil; i = s.m.Read() {
		got, s.items[i.Message] = append(got, i.Message), i
	}
	s.equal("read", got, want)
}

// hand has the program read these messages, in a group under grant 1.
func (s *scene) hand(positions ...ident.Position) {
	s.Helper()
	if s.lane != reading.Own {
		s.notice(1, false)
		s.runs("start")
	}
	s.deliver(positions...)
	s.reads(slices.Clone(positions)...)
}

func (s *scene) commit(positions ...ident.Position) {
	for _, p := range positions {
		s.items[p] = s.m.Commit(s.items[p])
	}
}

// asks checks the next request, or with "" that there is none.
func (s *scene) asks(want string) {
	s.Helper()
	s.asksWithin(100, want)
}

func (s *scene) asksWithin(room int, want string) {
	s.Helper()
	got := ""
	if id, r, ok := s.m.NextRequest(room); ok {
		s.awaited, got = id, string(r.Encode())
	}
	s.equal("the request", got, want)
}

func (s *scene) confirm() { s.m.Confirmed(s.awaited) }

func (s *scene) are(want reading.State, positions ...ident.Position) {
	s.Helper()
	for _, p := range positions {
		s.equal(fmt.Sprint("the state of ", p), s.items[p].State(), want)
	}
}

var (
	alone   = reading.Config{}
	grouped = reading.Config{Group: group}
	hooked  = reading.Config{Group: group, Hooked: true}
)

type row struct {
	name   string
	config reading.Config
	script func(*scene)
}

func play(t *testing.T, rows []row) {
	for _, r := range rows {
		t.Run(r.name, func(t *testing.T) { r.script(newScene(t, r.config)) })
	}
}
