package passwd

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Hashes of password, from Python's hashlib and from Argon2's reference library.
const (
	password = "pässword"
	sha      = "$6$yMnKy8zNzs/Q0dLT$395nF5EThvXQbT0y6LRm7hNJpKM5oX5pCdB1zF7F+1Ug9cgxFqUjMZXCGoqTt2edPuTahTtKIghDiTmKJ0UKWA=="
	pbkdf    = "$7$101$yMnKy8zNzs/Q0dLT$EE+fvXMyS5UrD0e7H87nlbawdtHmIiLC3arat5QAgk/C0qJ0qsfr+kkA31nOrOU35dM5QIH9c7x8rr7Hc9BB2w=="
	longSalt = "$7$1000$AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8gISIjJCUmJygpKissLS4vMDEyMzQ1Njc4OTo7PD0+Pw==" +
		"$n/PQ1VeV91eCH0ojpjmyotCG8rMtcSydKkGIpJjCdPaYZeKCB1/aDPOhI/C+OaGJYaKFAv8iGYYiCsGuMB3tYw=="
	argon = "$argon2id$v=19$m=64,t=2,p=2$c2l4dGVlbiBieXRlIHNsdA$9KGCQ5RLn7pJUyuwaIYWjHNqw+TkaDzWnQ4IaZa63Ww"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func parse(t *testing.T, text string) *File {
	t.Helper()
	f, err := Parse(text)
	must(t, err)
	return f
}

func expect(t *testing.T, f *File, name, password string, want error) {
	t.Helper()
	if err := NewHasher().Check(t.Context(), f, name, password); !errors.Is(err, want) {
		t.Errorf("%q with %q: got %v, want %v", name, password, err, want)
	}
}

func TestEachSchemeTakesOnlyItsPassword(t *testing.T) {
	for _, hash := range []string{sha, pbkdf, longSalt, argon} {
		f := parse(t, "ann:"+hash)
		for range 2 { // the second time, the password is remembered
			expect(t, f, "ann", password+" ", ErrWrong)
			expect(t, f, "ann", "", ErrWrong)
			expect(t, f, "Ann", password, ErrWrong) // although the decoy matches
			expect(t, f, "ann", password, nil)
		}
		if got := f.users["ann"].hash.Encode(); got != hash {
			t.Errorf("%s is written as %s", hash, got)
		}
	}
	expect(t, nil, "", "", ErrWrong)
	expect(t, parse(t, "# ann:"+sha), "# ann", password, ErrWrong)
}

func TestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "ann:" + sha + "\n# a remark\nZoë van Dam:" + pbkdf + "\n"
	for _, text := range []string{
		clean,
		"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		strings.ReplaceAll(clean, "\n", "\r"),
		strings.NewReplacer("\n", " \t\n\n  ", ":", " : ").Replace(clean),
		strings.TrimSpace(clean),
		strings.ReplaceAll(clean, "\n", ":a further field\n"),
	} {
		f := parse(t, text)
		expect(t, f, "ann", password, nil)
		expect(t, f, "Zoë van Dam", password, nil)
	}
}

func TestBadLineLocksOutOnlyItsUserAndIsNotQuoted(t *testing.T) {
	costs := func(text string) string { return "bob:" + strings.Replace(argon, "m=64,t=2,p=2", text, 1) }
	rounds := func(text string) string { return "bob:" + strings.Replace(pbkdf, "101", text, 1) }
	for want, lines := range map[string][]string{
		"want user:hash":              {"hunter2", "bob hunter2", ":hunter2", "bob"},
		"has no hash":                 {"bob:"},
		"braidmq passwd -U":           {"bob:hunter2", "bob:$2b$12$hunter2"},
		"want $6$salt$hash":           {"bob:$6$hunter2", "bob:$7$hunter2$a", "bob:" + strings.Replace(argon, "v=19", "v=16", 1)},
		"1 to 10000000 iterations":    {rounds("0"), rounds("10000001"), rounds("hunter2")},
		"must have m from 1":          {costs("m=262145,t=1,p=1"), costs("m=64,t=0,p=1"), costs("m=64,t=65,p=1"), costs("m=64,t=1,p=0"), costs("m=64,t=1,p=17"), costs("m=64,t=1,p=257"), costs("hunter2")},
		"cut short, or is not base64": {"bob:" + sha[:60], "bob:" + pbkdf[:60], "bob:" + argon[:60], "bob:$6$$" + sha[20:], "bob:" + sha + " hunter2"},
		"save the file as UTF-8":      {"Zo\xeb:" + sha},
	} {
		for _, line := range lines {
			f := parse(t, "ann:"+sha+"\r\n\r\n"+line+"\r\n")
			expect(t, f, "ann", password, nil)
			for _, guess := range []string{"", "hunter2", password} {
				expect(t, f, "bob", guess, ErrWrong)
			}
			err := errors.Join(f.Unusable...)
			got := fmt.Sprint(err)
			if !strings.HasPrefix(got, "line 3: ") || !strings.Contains(got, want) || strings.Contains(got, "hunter2") || strings.Contains(got, "yMnK") {
				t.Errorf("%q: got %v, want line 3 and %q", line, err, want)
			}
		}
	}
}

func TestWhichFilesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"ann:" + sha + "\nann:" + pbkdf: `line 2: user "ann" is on line 1 too`,
		"ann:" + sha + "\nann:":         `line 2: user "ann" is on line 1 too`,
		"ann:" + sha + "\nann:" + sha:   "<nil>",
		"bob:\nann:hunter2":             "line 2: the password is not hashed",
		"topic read #":                  "line 1: want user:hash",
		"bob:":                          "<nil>",
	} {
		if _, err := Parse(text); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

// full returns a Hasher whose capacity is used up, so that every check has to wait.
func full(t *testing.T) *Hasher {
	h := NewHasher()
	must(t, h.memory.Acquire(t.Context(), limits.HashingBytes))
	return h
}

func TestReloadRemembersOnlyPasswordsWhoseHashIsTheSame(t *testing.T) {
	old := parse(t, "same:"+sha+"\nchanged:"+sha+"\ngone:"+sha)
	for name := range old.users {
		expect(t, old, name, password, nil)
	}
	// The salt stays, so that only the comparison of the hashes can tell.
	changed := old.users["changed"].hash
	changed.sum = changed.compute("new")
	f := parse(t, "same:"+sha+"\nchanged:"+changed.Encode()+"\nadded:"+sha)
	f.InheritCache(nil)
	f.InheritCache(old)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, name := range []string{"same", "changed", "gone", "added"} {
		if err := full(t).Check(ended, f, name, password); (err == nil) != (name == "same") {
			t.Errorf("%s, without a turn: got %v", name, err)
		}
		if got := f.HashChanged(old, name); got != (name == "changed") {
			t.Errorf("%s: rehashed is %t", name, got)
		}
	}
	expect(t, f, "changed", password, ErrWrong)
	expect(t, f, "changed", "new", nil)
}

func TestCheckWaitsForItsShareOrItsMemory(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	for _, c := range []struct {
		name, user, hash string
		hasher           func() *Hasher
		needs            int64
		want             error
	}{
		{"two of four cores", "ann", sha, NewHasher, limits.HashingBytes / 2, nil},
		{"an unknown user waits alike", "bob", sha, NewHasher, limits.HashingBytes / 2, ErrWrong},
		{"more memory than a share", "ann", argon, func() *Hasher { return &Hasher{NewHasher().memory, 1} }, 64 * limits.KiB, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			h, f, results := c.hasher(), parse(t, "ann:"+c.hash), make(chan error, 2)
			must(t, h.memory.Acquire(t.Context(), limits.HashingBytes-c.needs+1))
			impatient, giveUp := context.WithCancelCause(t.Context())
			for _, ctx := range []context.Context{impatient, t.Context()} {
				go func() { results <- h.Check(ctx, f, c.user, password) }()
			}
			synctest.Wait()
			gone := errors.New("the client has gone")
			giveUp(gone)
			if err := <-results; !errors.Is(err, gone) {
				t.Errorf("%s: a byte short: got %v", c.name, err)
			}
			h.memory.Release(1)
			if err := <-results; !errors.Is(err, c.want) || !h.memory.TryAcquire(c.needs) {
				t.Errorf("%s: got %v, or the turn is not given back", c.name, err)
			}
		})
	}
}
