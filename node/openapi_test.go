package node_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/node/internal/httpapi"
)

// yamlMap is a mapping in docs/openapi.yaml. A missing mapping is nil.
type yamlMap map[string]any

var openAPI = sync.OnceValue(func() yamlMap {
	var document map[string]any
	text, err := os.ReadFile("../docs/openapi.yaml")
	if err = errors.Join(err, yaml.Unmarshal(text, &document)); err != nil {
		panic(err)
	}
	return document
})

func resolve(v any) yamlMap {
	p, _ := v.(map[string]any)
	if ref, ok := p["$ref"].(string); ok {
		return openAPI().at(strings.Split(ref, "/")[1:]...)
	}
	return p
}

func (p yamlMap) at(keys ...string) yamlMap {
	for _, key := range keys {
		p = resolve(p[key])
	}
	return p
}

func (p yamlMap) list(key string) []any {
	list, _ := p[key].([]any)
	return list
}

// fields maps the fields of an object's schema to their schemas, and lists the required ones.
func (p yamlMap) fields() (fields yamlMap, required []any) {
	fields, required = yamlMap{}, slices.Clone(p.list("required"))
	maps.Copy(fields, p.at("properties"))
	for _, other := range p.list("allOf") {
		more, moreRequired := resolve(other).fields()
		maps.Copy(fields, more)
		required = append(required, moreRequired...)
	}
	return fields, required
}

// validate checks v against the schema p. It is stricter than JSON Schema, and refuses a field that p does not
// name.
func (p yamlMap) validate(v any) (err error) {
	if len(p) == 0 {
		return nil
	}
	var kinds []any
	switch v := v.(type) {
	case bool:
		kinds = []any{"boolean"}
	case string:
		kinds = []any{"string"}
	case float64:
		if kinds = []any{"number"}; v == math.Trunc(v) {
			kinds = append(kinds, "integer")
		}
	case []any:
		kinds = []any{"array"}
		for _, item := range v {
			err = errors.Join(err, p.at("items").validate(item))
		}
	case map[string]any:
		kinds, err = []any{"object", nil}, p.validateFields(v)
	}
	if enum := p.list("enum"); !slices.Contains(kinds, p["type"]) || enum != nil && !slices.Contains(enum, v) {
		return fmt.Errorf("%v does not fit %v", v, p)
	}
	return err
}

func (p yamlMap) validateFields(object map[string]any) error {
	fields, required := p.fields()
	for _, name := range required {
		if _, ok := object[name.(string)]; !ok {
			return fmt.Errorf("the field %s is missing", name)
		}
	}
	for name, value := range object {
		if fields.at(name) == nil {
			return fmt.Errorf("the field %s is not described", name)
		}
		if err := fields.at(name).validate(value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (p yamlMap) validateJSON(text string) error {
	if len(p) == 0 {
		return nil
	}
	var v any
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		return err
	}
	return p.validate(v)
}

// checkAgainstOpenAPI checks an answer against the document. Every request of these tests goes through it.
func checkAgainstOpenAPI(method, path string, a answer) error {
	operation := openAPI().at("paths", path, strings.ToLower(strings.Replace(method, http.MethodHead, http.MethodGet, 1)))
	if operation == nil {
		if a.code != http.StatusNotFound && a.code != http.StatusMethodNotAllowed {
			return fmt.Errorf("status %d from a route that is not described", a.code)
		}
		return openAPI().at("components", "schemas", "Error").validateJSON(a.body)
	}
	response := operation.at("responses", strconv.Itoa(a.code))
	if response == nil {
		return fmt.Errorf("status %d is not described", a.code)
	}
	for name := range response.at("headers") {
		if a.header.Get(name) == "" {
			return fmt.Errorf("status %d lacks the header %s", a.code, name)
		}
	}
	kind, _, _ := strings.Cut(a.header.Get("Content-Type"), ";")
	media := response.at("content", kind)
	switch {
	case media == nil && (kind != "" || response["content"] != nil):
		return fmt.Errorf("status %d with content type %q is not described", a.code, kind)
	case kind != "application/json" || method == http.MethodHead:
		return nil
	}
	return media.at("schema").validateJSON(a.body)
}

func TestOpenAPIHasTheRoutesAndTheirParameters(t *testing.T) {
	served, documented := map[string][]string{}, map[string][]string{}
	for _, route := range httpapi.Routes() {
		served[route.Method+" "+route.Path] = slices.Sorted(slices.Values(route.Params))
	}
	for path := range openAPI().at("paths") {
		item := openAPI().at("paths", path)
		for method := range item {
			if method == "parameters" {
				continue
			}
			var names []string
			for _, parameter := range slices.Concat(item.list("parameters"), item.at(method).list("parameters")) {
				if p := resolve(parameter); p["in"] != "header" {
					names = append(names, fmt.Sprint(p["name"]))
				}
			}
			documented[strings.ToUpper(method)+" "+path] = slices.Sorted(slices.Values(names))
		}
	}
	if diff := cmp.Diff(served, documented); diff != "" {
		t.Errorf("-served +documented: %s", diff)
	}
}

// Answers alone would not show an optional field that is described and never sent.
func TestOpenAPIHasTheFieldsOfEachType(t *testing.T) {
	for _, value := range []any{
		api.Error{}, api.Receipt{}, api.History{}, api.Message{}, api.Event{}, api.Status{},
		api.OriginLog{}, api.Member{}, api.Retention{}, api.Removal{}, api.Reload{}, api.Digest{}, api.Origins{}, api.Origin{}, api.Range{},
		api.Seal{}, api.Sessions{}, api.SessionSummary{}, api.Session{}, api.Subscription{}, api.Will{},
		api.Members{}, api.MemberReport{}, api.Topics{}, api.Topic{}, api.Value{},
		api.Groups{}, api.GroupSummary{}, api.Group{}, api.GroupMember{}, api.Lane{},
	} {
		kind, sent, documented := reflect.TypeOf(value), map[string]bool{}, map[string]bool{}
		for _, field := range reflect.VisibleFields(kind) {
			if name, _, optional := strings.Cut(field.Tag.Get("json"), ","); !field.Anonymous {
				sent[name] = !optional
			}
		}
		fields, required := openAPI().at("components", "schemas", kind.Name()).fields()
		for name := range fields {
			documented[name] = slices.Contains(required, any(name))
		}
		if diff := cmp.Diff(sent, documented); diff != "" {
			t.Errorf("which fields of %s are required, -sent +documented: %s", kind.Name(), diff)
		}
	}
}
