package hub_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
)

// BenchmarkDispatch has 20 subscribers take each commit of 100 messages.
func BenchmarkDispatch(b *testing.B) {
	h, subscribers := hub.New(10), make([]*subscriber, 20)
	for i := range subscribers {
		subscribers[i] = newSubscriber(h, ident.Version(i+1), "")
	}
	commit := state.Applied{Head: state.Head{Position: 10}, Events: messages("t", 1, 100)}
	var lives []hub.Live
	b.ReportAllocs()
	for b.Loop() {
		for _, event := range commit.Events {
			commit.Head.Position++
			event.(*state.Message).Position = commit.Head.Position
		}
		h.Dispatch(commit)
		for _, s := range subscribers {
			_, lives = s.inbox.Take(lives[:0], func(string) bool { return true })
		}
	}
}
