// Package release says which BraidMQ this is.
package release

import "runtime/debug"

const module = "github.com/braidmq/braidmq"

// Version is the module's version as Go recorded it in the binary, whether
// BraidMQ is the program or is embedded in one.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
