//go:build !linux && !darwin

package main

import "time"

// checkPipe reports an empty pipe, since sub has no way to look into one on this system.
func checkPipe(int, bool, time.Duration) (pipeState, error) { return pipeState{}, nil }
