// Package release says which BraidMQ this is.
package release

import "runtime/debug"

const module = "github.com/braidmq/braidmq"

// stamp is set with -ldflags -X by builds that have no version control at hand.
var stamp string

// Version is the module's version as Go recorded it in the binary, whether
// BraidMQ is the program or is embedded in one.
func Version() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
