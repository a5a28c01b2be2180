package acl_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/testkit/proptest"
)

func TestMain(m *testing.M) { proptest.Main(m) }

func parse(t interface{ Fatal(...any) }, text string) *acl.File {
	f, err := acl.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// may is "r", "w", "rw" or "".
func may(r *acl.Rights, name string) (letters string) {
	if r.MayRead(name) {
		letters += "r"
	}
	if r.MayWrite(name) {
		letters += "w"
	}
	return letters
}

func TestUserDenyThenUserAllowThenPatternDenyThenPatternAllow(t *testing.T) {
	words := []string{"none", "read", "write", "readwrite", "", "deny"}
	// A row for each of the user's words, and a column for each of the pattern's.
	for i, row := range [][6]string{
		{"", "r", "w", "rw", "rw", ""},
		{"r", "r", "rw", "rw", "rw", "r"},
		{"w", "rw", "w", "rw", "rw", "w"},
		{"rw", "rw", "rw", "rw", "rw", "rw"},
		{"rw", "rw", "rw", "rw", "rw", "rw"},
		{"", "", "", "", "", ""},
	} {
		for j, want := range row {
			text := fmt.Sprintf("user ann\ntopic %s a/+\npattern %s a/%%u\n", words[i], words[j])
			text = strings.NewReplacer("topic none", "#", "pattern none", "#").Replace(text)
			if got := may(parse(t, text).For(acl.Client{User: "ann", ID: "c"}), "a/ann"); got != want {
				t.Errorf("got %q, want %q under:\n%s", got, want, text)
			}
		}
	}
}

const cleanFile = `# Zürich
topic read public/#
pattern write in/%u/%c
pattern out/%c/#
pattern deny out/+/locked
user admin
topic deny vault/#
topic #
topic deny attic
user Zoë van Dam
topic read hall  b/door 1
user monitor
topic read $SYS/#
topic read +/load
topic read split
pattern read motd
user Zoë van Dam
topic write hall  b/bell
user monitor
topic write split
`

func TestRightsHoweverTheFileWasSaved(t *testing.T) {
	for form, text := range map[string]string{
		"clean":           cleanFile,
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(cleanFile, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(cleanFile, "\n", "\r"),
		"blank lines":     "\n" + strings.ReplaceAll(cleanFile, "\n", "\n \t\n\n"),
		"stray spaces":    strings.NewReplacer("\n", " \t\n  ", "user ", "user \t", "topic ", "topic\t", "read ", "read   ", "deny ", "deny\u00a0").Replace(cleanFile),
		"no last newline": strings.TrimSpace(cleanFile),
	} {
		f := parse(t, text)
		for _, c := range []struct{ why, user, client, topic, want string }{
			{"topics before any user are the anonymous clients'", "", "c", "public/a", "r"},
			{"and theirs alone", "ann", "c", "public/a", ""},
			{"a deny above the allow", "admin", "c", "vault", ""},
			{"a deny below the allow", "admin", "c", "attic", ""},
			{"beside the denies", "admin", "c", "attic/box", "rw"},
			{"a name is exact", "Admin", "c", "attic/box", ""},
			{"# does not cover $", "admin", "c", "$SYS/load", ""},
			{"nor does +", "monitor", "c", "$app/load", ""},
			{"$ by name", "monitor", "c", "$SYS/load", "r"},
			{"$ past the first level", "admin", "c", "a/$b", "rw"},
			{"spaces", "Zoë van Dam", "c", "hall  b/door 1", "r"},
			{"inner spaces are exact", "Zoë van Dam", "c", "hall b/door 1", ""},
			{"a user's second section", "Zoë van Dam", "c", "hall  b/bell", "w"},
			{"two lines for one filter", "monitor", "c", "split", "rw"},
			{"a pattern under a user is everyone's", "", "c", "motd", "r"},
			{"both placeholders", "ann", "c", "in/ann/c", "w"},
			{"another's name", "ann", "c", "in/bob/c", ""},
			{"no user", "", "c", "in//c", ""},
			{"no user is needed for %c", "", "c", "out/c/x", "rw"},
			{"no client id", "ann", "", "out//x", ""},
			{"a pattern's deny", "ann", "c", "out/c/locked", ""},
			{"+ as a user", "+", "c", "in/bob/c", ""},
			{"# as a user", "#", "c", "in/bob/c", ""},
			{"/ in a user that nothing has proved", "bob/x", "c", "in/bob/x/c", ""},
			{"+ as a client id", "ann", "+", "out/c/x", ""},
			{"# as a client id", "ann", "#", "out/c/x", ""},
			{"/ in a client id", "ann", "c/x", "out/c/x", ""},
			{"an odd name spoils only the patterns that use it", "a/b", "c", "out/c/x", "rw"},
			{"a name is not filled in again", "%c", "bob", "in/bob/bob", ""},
		} {
			if got := may(f.For(acl.Client{User: c.user, ID: c.client}), c.topic); got != c.want {
				t.Errorf("%s: %s: got %q on %s, want %q", form, c.why, got, c.topic, c.want)
			}
		}
	}
}

func TestAuthenticatedNameWithASlashFillsThePattern(t *testing.T) {
	f := parse(t, "pattern fleet/%u/#\npattern deny fleet/%u/secret\npattern ids/%c/#")
	rights := f.For(acl.Client{User: "a/b", ID: "c/d", Authenticated: true})
	for name, want := range map[string]string{"fleet/a/b/x": "rw", "fleet/a/x": "", "fleet/a/b/secret": "", "ids/c/d/x": ""} {
		if got := may(rights, name); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	if may(f.For(acl.Client{User: "a/+", Authenticated: true}), "fleet/a/b/x") != "" {
		t.Error("a wildcard in a name fills the pattern")
	}
}

func TestNoFileAllowsAllAndAnEmptyOneNothing(t *testing.T) {
	if r := (*acl.File)(nil).For(acl.Client{User: "ann", ID: "c"}); may(r, "$a") != "rw" || !r.MayReadAll("#") {
		t.Error("something is denied without a file")
	}
	if r := parse(t, "").For(acl.Client{User: "ann", ID: "c"}); may(r, "a") != "" || r.MayReadAll("a") {
		t.Error("an empty file allows something")
	}
}

func TestBadLineIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"user":                  "user needs a name",
		"user Zo\xeb":           "save the file as UTF-8",
		"Topic a":               "must start with user, topic or pattern",
		"topic":                 "cannot be empty",
		"topic dney a":          `"dney" is not read, write, readwrite or deny`,
		"pattern hall b":        "a filter that holds a space needs one of those",
		"topic read a/#/b":      "# must be the last level",
		"pattern read %u+":      "must fill a whole level",
		"topic deny a # remark": "must fill a whole level",
		"topic deny caf\xe9":    "UTF-8",
	} {
		_, err := acl.Parse("# caf\xe9\r\n\r\ntopic a\r\n" + line + "\r\nnonsense\r\n")
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "line 4: ") || !strings.Contains(got, want) {
			t.Errorf("%q: got %v, want line 4 and %q", line, err, want)
		}
	}
}
