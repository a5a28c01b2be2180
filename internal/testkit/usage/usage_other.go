//go:build !linux

package usage

import "errors"

// Of fails, since it needs Linux.
func Of(int) (Usage, error) { return Usage{}, errors.New("reading a process's usage needs Linux") }
