// Package sys is the $SYS topics: a node's figures under Mosquitto's names. They are made
// for the connections that subscribe, and never enter a log.
package sys

import (
	"time"
)

// Every is how often a subscriber is sent the values that have changed.
const Every = 10 * time.Second
