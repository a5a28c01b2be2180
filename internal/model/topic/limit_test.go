package topic_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/model/topic"
)

func TestLimitNamesTheBoundAndItsFlag(t *testing.T) {
	const within = "<nil>"
	for text, want := range map[string]string{
		"ab/c/#":  within,
		"//":      within,
		"ééé":     within,
		"éééx":    "a topic of 7 bytes is over the limit of 6 (--max-topic-length)",
		"///":     "a topic of 4 levels is over the limit of 3 (--max-topic-levels)",
		"a/+/b/":  "a topic of 4 levels is over the limit of 3 (--max-topic-levels)",
		"a/b/c/d": "a topic of 7 bytes is over the limit of 6 (--max-topic-length)",
	} {
		if got := fmt.Sprint(topic.Limit{Bytes: 6, Levels: 3}.Check(text)); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
	if err := (topic.Limit{}).Check(strings.Repeat("/", 65535)); err != nil {
		t.Errorf("without a limit: %v", err)
	}
}
