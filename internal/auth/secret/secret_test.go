package secret_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/auth/secret"
)

func TestNewSecretsDiffer(t *testing.T) {
	if a, b := secret.New(), secret.New(); a == b || !regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString(a) {
		t.Errorf("got %s and %s", a, b)
	}
}

func TestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	want := []string{"sixteen, no more", "kZ3+/x9Qw#r7Lm2Vt8Yb1A=="}
	for _, form := range []string{"%s\n%s\n", "%s\r%s", "\ufeff%s\r\n%s\r\n", "\n# the new one, für März\n  %s\t\n\n%s\u00a0\n"} {
		if got, err := secret.Parse(fmt.Sprintf(form, want[0], want[1])); !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v", form, got, err)
		}
	}
}

func TestBadFileIsRefusedAndNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"":                                 "holds no secret",
		"#hunter2 hunter2 hunter2\n":       "holds no secret",
		secret.New() + "\nhunter2 hunter2": "line 2: a secret needs at least 16",
		"\nhunter2 hunter2 \u200b":         "line 2: a secret must be printable ASCII",
		"hunter2\x00hunter2 hunter2":       "line 1: a secret must be printable ASCII",
		"-----BEGIN PUBLIC KEY-----":       "not PEM",
		`{"keys":[{"kid":"hunter2"}]}`:     "not PEM or JSON",
	} {
		secrets, err := secret.Parse(text)
		if got := fmt.Sprint(err); secrets != nil || !strings.Contains(got, want) || !strings.Contains(got, "braidmq keygen") || strings.Contains(got, "hunter2") {
			t.Errorf("%q: got %q, %v, want %q", text, secrets, err, want)
		}
	}
}
