// Package metertest reads a node's /metrics for tests.
package metertest

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/auth/localtoken"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

// Samples has the values of metrics, under keys without braidmq_ or quotes, such as duplicates_total{by=origin}.
type Samples map[string]float64

// client sends a node's local admin token, if the node has generated one.
var client = &http.Client{Transport: localtoken.Transport{Base: &http.Transport{DisableKeepAlives: true}}}

// Text returns the body that url serves.
func Text(t testing.TB, url string) string {
	t.Helper()
	body, err := api.Open(t.Context(), api.Caller{Client: client}, http.MethodGet, url)
	if err != nil {
		t.Fatal(err)
	}
	defer body.Close()
	text, err := io.ReadAll(body)
	if err != nil {
		t.Fatalf("%s: %v", url, err)
	}
	return string(text)
}

func scrape(t testing.TB, url string) Samples {
	t.Helper()
	samples := Samples{}
	for line := range strings.Lines(Text(t, url)) {
		if sample, ours := strings.CutPrefix(strings.TrimSpace(line), "braidmq_"); ours {
			i := strings.LastIndexByte(sample, ' ')
			value, err := strconv.ParseFloat(sample[i+1:], 64)
			if err != nil {
				t.Fatal(err)
			}
			samples[strings.ReplaceAll(sample[:i], `"`, "")] = value
		}
	}
	return samples
}

// Await waits until the samples in want have those values, and then returns all samples.
func Await(t testing.TB, url string, want Samples) (all Samples) {
	t.Helper()
	eventually.Check(t, func() error {
		all = scrape(t, url)
		got := maps.Clone(all)
		maps.DeleteFunc(got, func(name string, _ float64) bool { _, wanted := want[name]; return !wanted })
		if diff := cmp.Diff(want, got); diff != "" {
			return fmt.Errorf("%s (-want +got):\n%s", url, diff)
		}
		return nil
	})
	return all
}
