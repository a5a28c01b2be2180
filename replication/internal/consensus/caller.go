package consensus

import (
	"runtime"
	"slices"
	"strings"
)

// calledBy reports whether one of these functions of hashicorp/raft is a close caller. Raft
// calls each method of its log from several places, of which a few cannot take an error.
func calledBy(names ...string) bool {
	var callers [4]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if name, ok := strings.CutPrefix(frame.Function, "github.com/hashicorp/raft."); ok && slices.Contains(names, strings.TrimPrefix(name, "(*Raft).")) {
			return true
		}
	}
	return false
}
