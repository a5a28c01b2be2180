package topic

import "strings"

// bridgeStatusPrefix is where a Mosquitto bridge says whether it is connected. Those are ordinary topics.
const bridgeStatusPrefix = "$SYS/broker/connection/"

// IsReserved reports whether a topic name, or what a filter is for, is the node's own.
func IsReserved(name string) bool {
	rest, ok := strings.CutPrefix(name, "$SYS")
	return ok && (rest == "" || rest[0] == '/') && !strings.HasPrefix(name, bridgeStatusPrefix)
}
