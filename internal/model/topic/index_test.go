package topic_test

import (
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"
	"weak"

	"github.com/braidmq/braidmq/internal/model/topic"
)

var (
	allNames   = enumerate(topic.CheckName, 4, "", "a", "ab", "$a")
	allFilters = enumerate(topic.CheckFilter, 4, "", "a", "$a", "+", "#")
)

// enumerate lists every valid text of up to depth levels.
func enumerate(check func(string) error, depth int, levels ...string) (valid []string) {
	texts := levels
	for range depth {
		var longer []string
		for _, text := range texts {
			if check(text) == nil {
				valid = append(valid, text)
			}
			for _, level := range levels {
				longer = append(longer, text+"/"+level)
			}
		}
		texts = longer
	}
	return valid
}

func matches(index *topic.Index[string], name string) (filters []string) {
	index.Match(name, func(filter string) { filters = append(filters, filter) })
	slices.Sort(filters)
	return filters
}

func TestMatchAgreesWithARegularExpression(t *testing.T) {
	translate := strings.NewReplacer("/#", "(/.*)?", "#", ".*", "+", "[^/]*", "$", `\$`)
	for _, filter := range allFilters {
		expression := regexp.MustCompile("^" + translate.Replace(filter) + "$")
		for _, name := range allNames {
			hidden := name[0] == '$' && (filter[0] == '+' || filter[0] == '#')
			if want := expression.MatchString(name) && !hidden; topic.Match(filter, name) != want {
				t.Fatalf("Match(%q, %q) is not %t", filter, name, want)
			}
		}
	}
}

// Filters share branches, so deleting one must leave those above and below it.
func TestIndexAgreesWithMatchAsFiltersGo(t *testing.T) {
	var index topic.Index[string]
	for _, filter := range allFilters {
		index.Set(filter, "replaced")
		index.Set(filter, filter)
	}
	left := slices.Clone(allFilters)
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(left), func(i, j int) { left[i], left[j] = left[j], left[i] })
	for {
		sorted := slices.Sorted(slices.Values(left))
		if got := slices.Sorted(slices.Values(index.Filters())); !slices.Equal(got, sorted) {
			t.Fatalf("the index has %q, want %q", got, sorted)
		}
		for _, name := range allNames {
			want := slices.DeleteFunc(slices.Clone(sorted), func(filter string) bool { return !topic.Match(filter, name) })
			if got := matches(&index, name); !slices.Equal(got, want) {
				t.Fatalf("%q matches %q, want %q", name, got, want)
			}
		}
		if len(left) == 0 {
			return
		}
		for _, filter := range left[len(left)/2:] {
			if got, ok := index.Get(filter); !ok || got != filter {
				t.Fatalf("Get(%q) = %q, %t", filter, got, ok)
			}
			if !index.Delete(filter) || index.Delete(filter) {
				t.Fatalf("%q was not deleted exactly once", filter)
			}
		}
		left = left[:len(left)/2]
	}
}

// In a sparse index a node stands for several levels, and nodes are split and joined as filters come and go.
func TestSparseIndexAgreesWithMatch(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var index topic.Index[string]
	var present []string
	for range 1500 {
		filter := allFilters[random.IntN(len(allFilters))]
		if _, ok := index.Get(filter); ok != slices.Contains(present, filter) {
			t.Fatalf("Get(%q) is %t among %q", filter, ok, present)
		} else if !ok {
			index.Set(filter, filter)
			present = append(present, filter)
		}
		for keep := random.IntN(12); len(present) > keep; {
			i := random.IntN(len(present))
			if !index.Delete(present[i]) {
				t.Fatalf("%q is missing among %q", present[i], present)
			}
			present = slices.Delete(present, i, i+1)
		}
		slices.Sort(present)
		for _, name := range allNames {
			want := slices.DeleteFunc(slices.Clone(present), func(filter string) bool { return !topic.Match(filter, name) })
			if got := matches(&index, name); !slices.Equal(got, want) {
				t.Fatalf("%q matches %q among %q, want %q", name, got, present, want)
			}
		}
	}
}

// A session's filters are bounded in bytes, which means nothing if short ones can keep long deleted ones in memory.
func TestIndexKeepsNoTextOfADeletedFilter(t *testing.T) {
	for _, others := range [][]string{{"a/+/x"}, {"a/+/x", "a/+/y"}, {"b/+", "a/+/x", "a/+/y", "a/+"}, {"a/+/x", "b/+"}} {
		for place := range len(others) + 1 {
			var index topic.Index[string]
			long := "a/+/" + strings.Repeat("z", 1000)
			text := weak.Make(unsafe.StringData(long))
			for _, filter := range slices.Insert(slices.Clone(others), place, long) {
				index.Set(filter, "")
			}
			index.Delete(long)
			if runtime.GC(); text.Value() != nil {
				t.Errorf("the filter that was added at %d among %q is still in memory", place, others)
			}
			if got := index.Filters(); len(got) != len(others) {
				t.Errorf("%q is left of %q", got, others)
			}
		}
	}
}
