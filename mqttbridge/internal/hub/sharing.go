package hub

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// A message from apply keeps its whole commit in memory, so an inbox is given copies. To spare a busy subscriber most of
// that work, its inbox may share the memory of a few commits of which it gets a good part.
const (
	// copiedBytes is how much of a commit an inbox is given as copies before it may share the rest.
	copiedBytes = limits.BatchBytes / 16
	// maxSharedCommits is how many commits an inbox may share before it has been emptied.
	maxSharedCommits = limits.LiveBytes / limits.BatchBytes
)

// mayBeShared is false for a commit with a large message, which the other messages would keep in memory too.
func mayBeShared(commit []state.Event) bool {
	return !slices.ContainsFunc(commit, func(event state.Event) bool {
		m, ok := event.(*state.Message)
		return ok && m.Size() > limits.PageBytes
	})
}

// countCopy notes that the inbox was given size bytes of the present commit, and decides whether it shares the rest.
// It needs the hub's lock.
func (in *Inbox) countCopy(size int) {
	if in.commitBytes == copiedBytes {
		return
	}
	in.commitBytes = uint16(min(int(in.commitBytes)+size, copiedBytes))
	if in.commitBytes == copiedBytes {
		in.mu.Lock()
		defer in.mu.Unlock()
		if in.sharedCommits < maxSharedCommits {
			in.sharesCommit, in.sharedCommits = true, in.sharedCommits+1
		}
	}
}
