package state_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
)

var skips = state.Skips{
	{From: 100, To: 1000, Total: state.Skipped{Jumps: 900}},
	{From: 1050, To: 5000, Total: state.Skipped{Jumps: 900, Downtime: 3950}},
}

func TestRunTimeStandsStillDuringASkip(t *testing.T) {
	for commit, want := range map[ident.CommitTime]ident.RunTime{
		40: 40, 100: 100, 500: 100, 1000: 100, 1020: 120, 1050: 150, 4999: 150, 5000: 150, 5007: 157,
	} {
		if got := skips.RunTime(commit); got != want {
			t.Errorf("the commit time %d is the run time %d, want %d", commit, got, want)
		}
	}
	for run, want := range map[ident.RunTime]ident.CommitTime{40: 40, 99: 99, 100: 1000, 120: 1020, 150: 5000, 157: 5007} {
		if got := skips.CommitTime(run); got != want {
			t.Errorf("the run time %d is the commit time %d, want %d", run, got, want)
		}
	}
}

func TestForgottenSkipMakesNothingSeemOlder(t *testing.T) {
	for commit := range ident.CommitTime(6000) {
		if got, truth := skips[1:].RunTime(commit), skips.RunTime(commit); got < truth || commit >= 1050 && got != truth {
			t.Fatalf("the commit time %d is the run time %d, and was %d", commit, got, truth)
		}
	}
}
