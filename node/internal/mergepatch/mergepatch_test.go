package mergepatch_test

import (
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/testkit/proptest"
	"github.com/braidmq/braidmq/node/internal/mergepatch"
)

func TestMain(m *testing.M) { proptest.Main(m) }

func nested(depth int, inner string) string {
	return strings.Repeat(`{"a":`, depth) + inner + strings.Repeat("}", depth)
}

func TestApply(t *testing.T) {
	for name, c := range map[string]struct{ value, patch, want string }{
		"no value":               {``, `{"a":{"b":null},"c":null}`, `{"a":{}}`},
		"members keep order":     {`{"z":1,"m":2,"a":3}`, `{"y":4,"m":5,"b":6,"z":null}`, `{"m":5,"a":3,"y":4,"b":6}`},
		"numbers keep spelling":  {`{"a":12345678901234567890,"b":1.10}`, `{"c":1e999,"d":-0}`, `{"a":12345678901234567890,"b":1.10,"c":1e999,"d":-0}`},
		"text keeps spelling":    {`{"<":"a & b"}`, `{">":"\u00e9é"}`, `{"<":"a & b",">":"\u00e9é"}`},
		"names match by meaning": {`{"\u0061":1,"b":2}`, `{"a":3,"\u0062":null}`, `{"\u0061":3}`},
		"arrays are replaced":    {`{"a":[1,2]}`, `{"a":[null,{"b":null}]}`, `{"a":[null,{"b":null}]}`},
		"null in the value":      {`{"a":null}`, `{"b":1}`, `{"a":null,"b":1}`},
		"null as the patch":      {`{"a":1}`, `null`, `null`},
		"white space":            {" {\n\"a\" : [ 1 ] } ", " { } ", `{"a":[1]}`},
		"untouched twins":        {`{"a":1,"a":2}`, `{"b":3}`, `{"a":1,"a":2,"b":3}`},
		"the deepest nesting":    {nested(10_000, "1"), nested(10_000, "2"), nested(10_000, "2")},
	} {
		if got, err := mergepatch.Apply([]byte(c.value), []byte(c.patch)); err != nil || string(got) != c.want {
			t.Errorf("%s: got %.100s (%v), want %.100s", name, got, err, c.want)
		}
	}
}

func TestWhatIsNotJSONIsRefused(t *testing.T) {
	for _, bad := range []string{" ", "{", `{"a":1}x`, "1 2", "{a:1}", "\"\xff\"", `{"a":1,"a":2}`, nested(1_000_000, "1")} {
		if _, err := mergepatch.Apply([]byte(`{}`), []byte(bad)); !errors.Is(err, mergepatch.ErrPatch) {
			t.Errorf("the patch %.20q gives %v", bad, err)
		}
		if _, err := mergepatch.Apply([]byte(bad), []byte(`{"a":1}`)); !errors.Is(err, mergepatch.ErrValue) {
			t.Errorf("the value %.20q gives %v", bad, err)
		}
	}
}

// reference is the rule on decoded values.
func reference(value, patch any) any {
	changes, ok := patch.(map[string]any)
	if !ok {
		return patch
	}
	object, _ := value.(map[string]any)
	merged := map[string]any{}
	maps.Copy(merged, object)
	for name, change := range changes {
		if merged[name] = reference(object[name], change); change == nil {
			delete(merged, name)
		}
	}
	return merged
}

func document(t *rapid.T, depth int) any {
	texts := rapid.SampledFrom([]string{"a", "b", "", `"`, `\`, `{`, `},`, `]`, "<", "null"})
	kind := rapid.IntRange(0, min(3+2*depth, 7)).Draw(t, "kind")
	if kind < 4 {
		return []any{nil, true, 1.5, texts.Draw(t, "text")}[kind]
	}
	list, object := []any{}, map[string]any{}
	for range rapid.IntRange(0, 4).Draw(t, "size") {
		item := document(t, depth-1)
		list, object[texts.Draw(t, "name")] = append(list, item), item
	}
	if kind == 4 {
		return list
	}
	return object
}

func TestApplyAgreesWithTheRuleOnDecodedValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for value, i := document(t, 3), 0; i < 10; i++ {
			patch := document(t, 3)
			valueText, valueErr := json.MarshalIndent(value, "", " ")
			patchText, patchErr := json.Marshal(patch)
			merged, err := mergepatch.Apply(valueText, patchText)
			var got any
			if err := errors.Join(valueErr, patchErr, err, json.Unmarshal(merged, &got)); err != nil {
				t.Fatal(err)
			}
			value = reference(value, patch)
			if diff := cmp.Diff(value, got); diff != "" {
				t.Fatalf("%s with %s: %s", valueText, patchText, diff)
			}
		}
	})
}
