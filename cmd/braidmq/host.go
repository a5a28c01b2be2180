//go:build !braidmq_faults

package main

import "context"

func baseContext() context.Context { return context.Background() }
