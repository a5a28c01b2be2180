package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/auth/passwd"
)

func expectMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	if info.Mode() != want {
		t.Errorf("%s has the mode %s, want %s", path, info.Mode(), want)
	}
}

// passwordFile has users whose passwords are their names and "-secret".
func passwordFile(t *testing.T, users ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "passwords")
	for _, user := range users {
		braidmq(t, "passwd", "-b", path, user, user+"-secret").expect(t, "")
	}
	return path
}

func admits(t *testing.T, path, user, password string) bool {
	t.Helper()
	f, err := passwd.Parse(readFile(t, path))
	must(t, err)
	return passwd.NewHasher().Check(t.Context(), f, user, password) == nil
}

func TestPasswdEdits(t *testing.T) {
	for _, c := range []struct {
		line, stdin string
		// admitted and refused are user:password.
		admitted, refused []string
	}{
		{"FILE cat", " a b \r\nnext\n", []string{"cat: a b ", "ann:ann-secret"}, []string{"cat:a b"}},
		{"FILE ann", "\ufeffnew", []string{"ann:new", "bob:bob-secret"}, []string{"ann:ann-secret"}},
		{"--batch FILE -- ann -new", "unread", []string{"ann:-new"}, nil},
		{"-c -b FILE cat new", "", []string{"cat:new"}, []string{"ann:ann-secret", "bob:bob-secret"}},
		{"--create FILE ann", "new\n", []string{"ann:new"}, []string{"bob:bob-secret"}},
		{"-D FILE ann", "", []string{"bob:bob-secret"}, []string{"ann:ann-secret"}},
		{"-b --delete FILE bob", "", []string{"ann:ann-secret"}, []string{"bob:bob-secret"}},
	} {
		path := passwordFile(t, "ann", "bob")
		args := strings.Fields("passwd " + strings.Replace(c.line, "FILE", path, 1))
		braidmqReading(t, c.stdin, args...).expect(t, "")
		for want, logins := range map[bool][]string{true: c.admitted, false: c.refused} {
			for _, login := range logins {
				if user, password, _ := strings.Cut(login, ":"); admits(t, path, user, password) != want {
					t.Errorf("after %s, %q should have admitted = %t", c.line, login, want)
				}
			}
		}
		expectMode(t, path, 0o600)
	}
}

func TestPasswdHashesAllAndKeepsLinkAndMode(t *testing.T) {
	path, link := writeFile(t, "\ufeff# fleet\r\nann:plain\r\n"), filepath.Join(t.TempDir(), "link")
	must(t, os.Chmod(path, 0o640))
	must(t, os.Symlink(path, link))
	braidmq(t, "passwd", "-U", link).expect(t, "")
	if got := readFile(t, path); !strings.HasPrefix(got, "# fleet\r\nann:$7$") || !admits(t, path, "ann", "plain") {
		t.Errorf("got %q", got)
	}
	expectMode(t, link, 0o640)
}

func TestPasswdWithArgon2id(t *testing.T) {
	if testing.Short() {
		t.Skip("each hash takes 46 MiB")
	}
	path := passwordFile(t)
	braidmq(t, "passwd", "-H", "argon2id", "-b", path, "ann", "new").expect(t, "")
	if got := readFile(t, path); !strings.HasPrefix(got, "ann:$argon2id$v=19$m=47104,t=1,p=1$") || !admits(t, path, "ann", "new") {
		t.Errorf("got %q", got)
	}
}

func TestPasswdThatFailsChangesNothingAndShowsNoPassword(t *testing.T) {
	good := readFile(t, passwordFile(t, "ann"))
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"good": good, "plain": "bob:hunter2\nann:hunter2\n", "twice": "bob:hunter2\nbob:hunter2\n", "wide": "\xff\xfea\x00",
		"locked": good, "locked.backup": "what a crash has left",
	} {
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
	before := contents(t, ".")
	for _, c := range []struct{ line, stdin, want string }{
		{"good ann hunter2", "", "want the arguments FILE USER ("},
		{"-b good ann", "hunter2", "want the arguments FILE USER PASSWORD"},
		{"--hash-all good ann", "", "want the arguments FILE ("},
		{"-b good ann --hunter2", "", "put -- before a password"},
		{"-c -D good ann", "", "[create delete]"},
		{"-b -U plain", "", "[batch hash-all]"},
		{"--hash sha512 good ann", "hunter2", "must be sha512-pbkdf2 or argon2id"},
		{"good ann:hunter2", "hunter2", "cannot hold a colon"},
		{"-c good ann", "\r\nhunter2", "1 to 65,535 bytes"},
		{"good ann", strings.Repeat("x", 65536), "1 to 65,535 bytes"},
		{"good ann", "\xff\xfeh\x00", "UTF-16"},
		{"-D good bob", "", `good: it has no user "bob"`},
		{"-D missing ann", "", "missing: no such file"},
		{"-U missing", "", "missing: no such file"},
		{"missing/file ann", "hunter2", "no such file"},
		{"-D plain ann", "", "plain: line 1: the password is not hashed"},
		{"-U twice", "", `line 2: user "bob" is on line 1 too`},
		{"wide ann", "hunter2", "save it as UTF-8"},
		{"locked ann", "hunter2", "check the file against locked.backup"},
	} {
		o := braidmqReading(t, c.stdin, strings.Fields("passwd "+c.line)...)
		o.expectOneLine(t, c.want)
		if diff := cmp.Diff(before, contents(t, ".")); diff != "" || strings.Contains(o.stdout+o.stderr, "hunter2") {
			t.Fatalf("%s: got %+v, and the changes: %s", c.line, o, diff)
		}
	}
}

func TestPasswdIsInterruptedWhileItWaitsForThePassword(t *testing.T) {
	dir := t.TempDir()
	startCommand(t, "passwd", filepath.Join(dir, "passwords"), "ann").interrupt().expectOneLine(t, "interrupted")
	if left := contents(t, dir); len(left) != 1 {
		t.Errorf("it has left %q", left)
	}
}

func TestEditHoldsTheLockAndKeepsTheBackupPrivate(t *testing.T) {
	path := passwordFile(t, "ann")
	must(t, os.Chmod(path, 0o644))
	must(t, editInPlace(path, false, func(text string) (string, error) {
		expectMode(t, path+".backup", 0o600)
		braidmq(t, "passwd", "-D", path, "ann").expectOneLine(t, "another braidmq passwd is running")
		return text, nil
	}))
	braidmq(t, "passwd", "-D", path, "ann").expect(t, "")
}
