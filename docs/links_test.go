// Package docs_test checks the links between the pages.
package docs_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	fencedCode = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode = regexp.MustCompile("`[^`]*`")
	link       = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)|(?:src|href)="([^"]+)"`)
	hasScheme  = regexp.MustCompile(`^[a-z]+:`)
	heading    = regexp.MustCompile(`(?m)^#{1,6} +(.+?) *$`)
	// GitHub leaves these out of an anchor.
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestEveryRelativeLinkResolves(t *testing.T) {
	pages, err := filepath.Glob("*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found the pages %v, %v", pages, err)
	}
	for _, page := range append(pages, filepath.Join("..", "README.md")) {
		for _, target := range relativeLinks(read(t, page)) {
			file, anchor, _ := strings.Cut(target, "#")
			path := page
			if file != "" {
				path = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s links to %s: %v", page, target, err)
			} else if anchor != "" && !slices.Contains(anchors(read(t, path)), anchor) {
				t.Errorf("%s links to %s, but %s has no such heading", page, target, path)
			}
		}
	}
}

func TestPagesAreReadAsGitHubReadsThem(t *testing.T) {
	const page = "# An island's `--ack`\n[a](a.md#b) [web](https://example.com) `[code](c.md)`\n" +
		"```sh\n# a comment\n[code](d.md)\n```\n## Disk\n![e](e.svg \"title\") <img src=\"f.png\">\n### Disk\n"
	if got, want := relativeLinks(page), []string{"a.md#b", "e.svg", "f.png"}; !slices.Equal(got, want) {
		t.Errorf("the links are %q, want %q", got, want)
	}
	if got, want := anchors(page), []string{"an-islands---ack", "disk", "disk-1"}; !slices.Equal(got, want) {
		t.Errorf("the anchors are %q, want %q", got, want)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func relativeLinks(page string) (targets []string) {
	prose := inlineCode.ReplaceAllString(fencedCode.ReplaceAllString(page, ""), "")
	for _, match := range link.FindAllStringSubmatch(prose, -1) {
		if target := match[1] + match[2]; !hasScheme.MatchString(target) {
			targets = append(targets, target)
		}
	}
	return targets
}

func anchors(page string) (names []string) {
	earlier := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(fencedCode.ReplaceAllString(page, ""), -1) {
		name := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		if earlier[name]++; earlier[name] > 1 {
			name += "-" + strconv.Itoa(earlier[name]-1)
		}
		names = append(names, name)
	}
	return names
}
