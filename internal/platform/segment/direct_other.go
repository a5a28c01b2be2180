//go:build !linux

package segment

import "github.com/cockroachdb/pebble/v2/vfs"

func bypassCache(vfs.File) {}
