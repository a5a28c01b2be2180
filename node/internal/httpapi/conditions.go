package httpapi

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/braidmq/braidmq/internal/model/state"
)

// entityTag also takes a tag without its quotes, as it is after a shell, or in JSON.
var entityTag = regexp.MustCompile(`(W/)?"[^"]*"|[^\s,]+`)

func etag(m *state.Message) string { return `"` + m.Stamp.String() + `"` }

// lists reports whether the lines of a header name value, which is nil if there is none.
func lists(lines []string, value *state.Message, weakly bool) bool {
	if value == nil {
		return false
	}
	for _, tag := range entityTag.FindAllString(strings.Join(lines, ","), -1) {
		if weakly {
			tag = strings.TrimPrefix(tag, "W/")
		}
		if tag == "*" || tag == etag(value) || tag == value.Stamp.String() {
			return true
		}
	}
	return false
}

func (r *request) isConditional() bool {
	return r.Header["If-Match"] != nil || r.Header["If-None-Match"] != nil
}

func (r *request) checkIfMatch(value *state.Message) error {
	switch lines := r.Header["If-Match"]; {
	case lines == nil || lists(lines, value, false):
		return nil
	case value == nil:
		return failf(http.StatusPreconditionFailed, "If-Match does not hold: the topic has no retained value")
	}
	return failf(http.StatusPreconditionFailed, "If-Match does not hold: the value has the version %s", value.Stamp)
}

func (r *request) rulesOut(value *state.Message) bool {
	return lists(r.Header["If-None-Match"], value, true)
}

// checkConditions judges a write.
func (r *request) checkConditions(value *state.Message) error {
	if err := r.checkIfMatch(value); err != nil || !r.rulesOut(value) {
		return err
	}
	return failf(http.StatusPreconditionFailed, "If-None-Match does not hold: the topic has a value, with the version %s", value.Stamp)
}
