package passwd

import (
	"strings"
	"testing"
)

func TestSetChangesOneLineAndKeepsItsEnd(t *testing.T) {
	hash, err := parseHash(sha)
	must(t, err)
	for before, want := range map[string]string{
		"":                            "ann:NEW\n",
		"ann:\nbob:\n":                "ann:NEW\nbob:\n",
		"ann\r\nbob\r\n":              "ann:NEW\r\nbob\r\n",
		"bob:x":                       "bob:x\nann:NEW\n",
		"# ann:x\r\n\r\n bob : x ":    "# ann:x\r\n\r\n bob : x \r\nann:NEW\r\n",
		"anna:x\r ann :x \rnonsense":  "anna:x\rann:NEW\rnonsense",
		"ann:x\r\nbob:x\nann:y\n#end": "ann:NEW\r\nbob:x\n#end",
	} {
		if got := strings.ReplaceAll(Set(before, "ann", hash), sha, "NEW"); got != want {
			t.Errorf("%q became %q, want %q", before, got, want)
		}
	}
}

func TestDeleteTakesOnlyTheUsersLines(t *testing.T) {
	const others = "# ann:x\r\n\r\nanna:x\r\n"
	if got, err := Delete("ann:x\r\n"+others+"ann:\nann\n ann:y", "ann"); got != others || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := Delete(others, "ann"); err == nil {
		t.Error("a user who is not there is deleted")
	}
}

func TestHashAllLeavesHashesAndRemarks(t *testing.T) {
	const kept = "# eve:x\r\nann:" + sha + "\r\nlocked:\r\n"
	got, err := HashAll(kept+"bob:a: b\r\ncat:a: b\r\n", PBKDF2)
	must(t, err)
	if !strings.HasPrefix(got, kept) || strings.Count(got, "\r\n") != 5 {
		t.Errorf("got %q", got)
	}
	f := parse(t, got)
	expect(t, f, "bob", "a: b", nil)
	expect(t, f, "cat", "a: b", nil)
	if f.users["bob"].hash.sameAs(f.users["cat"].hash) {
		t.Error("two users have one salt")
	}
}

func TestNamesThatAFileCanHold(t *testing.T) {
	for _, name := range []string{"ann", "Zoë van Dam", "a#b/+", "ann@example.com"} {
		must(t, CheckName(name))
		expect(t, parse(t, name+":"+sha), name, password, nil)
	}
	for _, name := range []string{"", " ann", "ann\u00a0", "\ufeffann", "a:b", "#ann", "ann\nbob", "a\rb", "Zo\xeb"} {
		if CheckName(name) == nil {
			t.Errorf("%q is taken", name)
		}
	}
}
