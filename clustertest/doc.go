// Package clustertest has the tests and benchmarks that need clusters of real
// processes. It exports nothing: their harness is internal/testkit/testcluster.
package clustertest
