package small_test

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/small"
)

func TestMapBehavesLikeAGoMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for keys := 1; keys < 24; keys++ {
		var m small.Map[int, int]
		model := map[int]int{}
		for step := range 200 {
			key := random.IntN(keys)
			want, exists := model[key]
			if got, ok := m.Get(key); got != want || ok != exists {
				t.Fatalf("Get(%d) = %d, %t in %v", key, got, ok, model)
			}
			if random.IntN(3) > 0 {
				m.Set(key, step)
				model[key] = step
			} else if delete(model, key); m.Delete(key) != exists {
				t.Fatalf("Delete(%d) is not %t", key, exists)
			}
			if got := maps.Collect(m.All()); !maps.Equal(got, model) || m.Len() != len(model) {
				t.Fatalf("it has %v and counts %d, want %v", got, m.Len(), model)
			}
		}
		for key := range m.All() {
			if !m.Delete(key) {
				t.Fatalf("%d was yielded twice", key)
			}
		}
		if m.Len() != 0 {
			t.Fatalf("a loop that deletes has missed %d of %d keys", m.Len(), len(model))
		}
	}
}
