package session

import (
	"math/rand/v2"
	"testing"

	"github.com/braidmq/braidmq/internal/model/ident"
)

func TestIDSetBehavesLikeAMap(t *testing.T) {
	random, set, model := rand.New(rand.NewPCG(1, 2)), idSet{}, map[ident.PacketID]bool{}
	for step := range 20_000 {
		id := ident.PacketID(random.IntN(400) - 200) // around the wrap
		if set.has(id) != model[id] {
			t.Fatalf("step %d: has(%d) is %v", step, id, set.has(id))
		}
		if random.IntN(2) == 0 {
			set.remove(id)
			delete(model, id)
			continue
		}
		if set.add(id) == model[id] {
			t.Fatalf("step %d: add(%d) is wrong about whether it was new", step, id)
		}
		model[id] = true
	}
	for id := range model {
		set.remove(id)
	}
	if len(set.words) != 0 {
		t.Errorf("an empty set keeps %d words", len(set.words))
	}
}
