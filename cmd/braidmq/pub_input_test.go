package main

import (
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestALineThatAFailedReadCutsShortIsNotPublished(t *testing.T) {
	in := input{stdin: io.MultiReader(strings.NewReader("whole\npar"), iotest.ErrReader(io.ErrClosedPipe))}
	got := slices.Collect(in.all)
	if len(got) != 2 || string(got[0].bytes) != "whole" || got[1].err == nil || got[1].number != 2 {
		t.Fatalf("got %+v", got)
	}
}
