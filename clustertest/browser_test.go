package clustertest_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// browser is one window of headless Chromium, driven through the WebDriver API of chromedriver.
// Its methods wait until they can do what they say, or fail the test.
type browser struct {
	t       testing.TB
	session string
}

type object = map[string]any

// startBrowser runs chromedriver at a free loopback address, and opens a window that can resolve no host name.
func startBrowser(t *testing.T) *browser {
	t.Helper()
	chromium, chromedriver := needProgram(t, "chromium", "chromium"), needProgram(t, "chromium-driver", "chromedriver")
	addr := testcluster.ReserveAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	driver := exec.CommandContext(context.Background(), chromedriver, "--port="+port)
	if err := driver.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = driver.Process.Kill()
		_ = driver.Wait() // reports the kill
	})
	b := &browser{t: t, session: "http://" + addr}
	eventually.Check(t, func() error { return b.call(http.MethodGet, "/status", nil, nil) })

	args := []string{
		"--headless", "--disable-gpu", "--window-size=1440,1000", "--disable-background-networking", "--disable-component-update",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server",
	}
	if os.Geteuid() == 0 { // Chromium will not run as root in its sandbox
		args = append(args, "--no-sandbox")
	}
	var created struct{ SessionID string }
	check(b.t, b.call(http.MethodPost, "/session", object{"capabilities": object{"alwaysMatch": object{
		"goog:chromeOptions": object{"binary": chromium, "args": args},
		"goog:loggingPrefs":  object{"browser": "SEVERE"},
	}}}, &created))
	b.session += "/session/" + created.SessionID
	t.Cleanup(func() {
		defer func() { check(b.t, b.call(http.MethodDelete, "", nil, nil)) }()
		b.expectNoErrors()
	})
	return b
}

func (b *browser) call(method, route string, body object, into any) error {
	var encoded []byte
	if body != nil {
		encoded, _ = json.Marshal(body) // strings and lists always encode
	}
	ctx, cancel := context.WithTimeout(context.Background(), eventually.Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, b.session+route, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var answer struct{ Value json.RawMessage }
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s %s: status %d: %.300s", method, route, encoded, response.StatusCode, answer.Value)
	}
	if into == nil {
		return nil
	}
	return json.Unmarshal(answer.Value, into)
}

// expectNoErrors reports exceptions and what the page's policy has blocked. Answers that failed
// are left out, since tests provoke them.
func (b *browser) expectNoErrors() {
	var entries []struct{ Source, Message string }
	check(b.t, b.call(http.MethodPost, "/se/log", object{"type": "browser"}, &entries))
	for _, entry := range entries {
		if entry.Source != "network" {
			b.t.Errorf("the browser's console says: %.500s", entry.Message)
		}
	}
}

// Open goes to a URL.
func (b *browser) Open(url string) {
	b.t.Helper()
	check(b.t, b.call(http.MethodPost, "/url", object{"url": url}, nil))
}

// evalScript returns what a function body does, which finds args in arguments.
func evalScript[T any](b *browser, script string, args ...string) (result T) {
	b.t.Helper()
	check(b.t, b.call(http.MethodPost, "/execute/sync", object{"script": script, "args": append([]string{}, args...)}, &result))
	return result
}

// Texts has the text of each element that a CSS selector matches, with single spaces.
func (b *browser) Texts(selector string) []string {
	b.t.Helper()
	return evalScript[[]string](b, `return [...document.querySelectorAll(arguments[0])].map(e => e.innerText.trim().replace(/\s+/g, ' '))`, selector)
}

// Expect waits for an element that matches selector and has all of these in its text.
func (b *browser) Expect(selector string, words ...string) {
	b.t.Helper()
	eventually.Check(b.t, func() error {
		texts := b.Texts(selector)
	next:
		for _, text := range texts {
			for _, word := range words {
				if !strings.Contains(text, word) {
					continue next
				}
			}
			return nil
		}
		return fmt.Errorf("no %s has %q: %.2000s", selector, words, fmt.Sprintf("%q", texts))
	})
}

// element is the route of the first that matches selector, and has text in it.
func (b *browser) element(selector, text string) (string, error) {
	found := evalScript[map[string]string](b, `return [...document.querySelectorAll(arguments[0])].find(e => e.textContent.includes(arguments[1]))`, selector, text)
	for _, id := range found {
		return "/element/" + id, nil
	}
	return "", fmt.Errorf("no %s has %q: %.2000s", selector, text, b.Texts("body"))
}

// Click clicks the first element that matches selector and has text in it.
func (b *browser) Click(selector, text string) {
	b.t.Helper()
	eventually.Check(b.t, func() error {
		element, err := b.element(selector, text)
		if err != nil {
			return err
		}
		return b.call(http.MethodPost, element+"/click", object{}, nil)
	})
}

// Type replaces what a field has. A newline is the Enter key.
func (b *browser) Type(selector, text string) {
	b.t.Helper()
	eventually.Check(b.t, func() error {
		element, err := b.element(selector, "")
		if err == nil {
			err = b.call(http.MethodPost, element+"/clear", object{}, nil)
		}
		if err != nil {
			return err
		}
		return b.call(http.MethodPost, element+"/value", object{"text": text}, nil)
	})
}

// Screenshot writes the window to a PNG file.
func (b *browser) Screenshot(path string) {
	b.t.Helper()
	var png []byte
	check(b.t, b.call(http.MethodGet, "/screenshot", nil, &png))
	check(b.t, os.WriteFile(path, png, 0o600))
}
