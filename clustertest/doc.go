// Package clustertest has the tests and benchmarks that need clusters of real processes. It exports nothing. Their
// harness is internal/testkit/testcluster, and main_test.go has the helpers that they share.
package clustertest
