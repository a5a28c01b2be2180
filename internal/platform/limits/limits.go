// Package limits names the bound of every queue and cache. A full queue pushes back on its sender;
// none of these limits drops an acknowledged message. They tune one node, so nodes need not agree on
// them. The numbers that apply depends on are in package ruleset.
//
// The limits of replication and the store are in cluster.go, and those of MQTT and HTTP in clients.go.
package limits

// These are units of size.
const (
	KiB = 1 << 10
	MiB = 1 << 20
	GiB = 1 << 30
)
