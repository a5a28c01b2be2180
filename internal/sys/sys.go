// Package sys is the $SYS topics: a node's figures under Mosquitto's names. They are made
// for the connections that subscribe, and never enter a log.
package sys

import (
	"strings"
	"time"
)

// Every is how often a subscriber is sent the values that have changed.
const Every = 10 * time.Second

// bridges is where a Mosquitto bridge says whether it is connected. Those are ordinary topics.
const bridges = "$SYS/broker/connection/"

// Reserved reports whether a topic name, or what a filter is for, is the node's own.
func Reserved(name string) bool {
	rest, ok := strings.CutPrefix(name, "$SYS")
	return ok && (rest == "" || rest[0] == '/') && !strings.HasPrefix(name, bridges)
}
