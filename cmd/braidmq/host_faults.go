//go:build braidmq_faults

package main

import (
	"context"
	"os"

	"github.com/braidmq/braidmq/internal/faults"
	"github.com/braidmq/braidmq/internal/host"
)

// baseContext lets package clustertest skew this process's clock and cut its
// links. The process ends with its standard input, so it cannot outlive a test.
func baseContext() context.Context {
	injector := faults.NewInjector()
	first := make(chan struct{})
	go func() {
		injector.Follow(os.Stdin, os.Stdout, first)
		os.Exit(1)
	}()
	<-first
	return host.With(context.Background(), injector.Host())
}
