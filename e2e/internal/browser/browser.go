// Package browser drives a headless Chromium as a person would: by keyboard, by touch, and by reading the page.
package browser

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"
)

var screenshots = flag.String("screenshots", "", "write pictures of the pages that are tested into this folder")

const (
	patience = 45 * time.Second
	// maxTabPresses is more than any page has links and buttons.
	maxTabPresses = 400
)

// Screen is the device that a page is shown on.
type Screen struct {
	Name          string
	Width, Height int64
	Touch         bool
}

// The screens.
var (
	Desktop = Screen{Name: "desktop", Width: 1280, Height: 900}
	Phone   = Screen{Name: "phone", Width: 390, Height: 844, Touch: true}
)

// OnEachScreen runs a test for each screen, in parallel.
func OnEachScreen(t *testing.T, test func(*testing.T, Screen)) {
	t.Parallel()
	for _, screen := range []Screen{Desktop, Phone} {
		t.Run(screen.Name, func(t *testing.T) {
			t.Parallel()
			test(t, screen)
		})
	}
}

// Tab is a browser's one tab. The test fails if a script throws, or breaks the page's security policy.
type Tab struct {
	t      *testing.T
	ctx    context.Context
	screen Screen
}

// Open starts a browser that ends with the test.
func Open(t *testing.T, screen Screen, url string) *Tab {
	options := append(
		chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath("chromium"),
		chromedp.UserDataDir(filepath.Join(os.Getenv("HOME"), rand.Text())),
		chromedp.Flag("disable-component-update", true),
		chromedp.WSURLReadTimeout(time.Minute),
	)
	ctx, stop := context.WithTimeout(t.Context(), 5*time.Minute)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, options...)
	ctx, stopTab := chromedp.NewContext(ctx)
	tab := &Tab{t: t, ctx: ctx, screen: screen}
	var emulate []chromedp.EmulateViewportOption
	if screen.Touch {
		emulate = append(emulate, chromedp.EmulateMobile, chromedp.EmulateTouch)
	}

	watched := make(chan struct{})
	messages := chromedp.Console(ctx)
	go func() {
		defer close(watched)
		for message := range messages {
			if message.IsException() || message.Source == "security" {
				t.Errorf("the browser says: %s", message)
			}
		}
	}()
	t.Cleanup(func() {
		stopTab()
		stopBrowser()
		stop()
		<-watched
	})
	tab.do(chromedp.EmulateViewport(screen.Width, screen.Height, emulate...), chromedp.Navigate(url))
	return tab
}

func (tab *Tab) do(steps ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	require.NoError(tab.t, chromedp.Do(tab.ctx, steps...))
}

// Eval gives the value of a script.
func Eval[T any](tab *Tab, script string) T {
	tab.t.Helper()
	value, err := chromedp.Run(tab.ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	require.NoError(tab.t, err, script)
	return value
}

// Reload loads the page again.
func (tab *Tab) Reload() { tab.do(chromedp.Reload()) }

// Go moves to another address within the page, such as #/images.
func (tab *Tab) Go(fragment string) { Eval[string](tab, fmt.Sprintf("location.hash = %q", fragment)) }

// Text is what the elements that match a selector show, with single spaces between its words.
func (tab *Tab) Text(selector string) string {
	const script = `[...document.querySelectorAll(%q)].map((e) => e.innerText).join(" ").replace(/\s+/g, " ").trim()`
	return Eval[string](tab, fmt.Sprintf(script, selector))
}

// Shows waits until the text of a selector matches a regular expression.
func (tab *Tab) Shows(selector, pattern string) {
	tab.t.Helper()
	wanted := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(patience); !wanted.MatchString(tab.Text(selector)); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			tab.t.Fatalf("%s never showed %s\nit shows: %s\nthe page: %.3000s",
				selector, pattern, tab.Text(selector), tab.Text("body"))
		}
	}
}

// Type presses keys, such as "text\r".
func (tab *Tab) Type(keys string) { tab.do(chromedp.KeyEvent(keys)) }

// Paste inserts text at the focus, as it is.
func (tab *Tab) Paste(text string) {
	_, err := chromedp.Call(tab.ctx, input.InsertText, input.InsertTextParams{Text: text})
	require.NoError(tab.t, err)
}

// TabTo presses Tab until an element that matches a selector has the focus.
func (tab *Tab) TabTo(selector string) {
	tab.t.Helper()
	for range maxTabPresses {
		if Eval[bool](tab, fmt.Sprintf("document.activeElement.matches(%q)", selector)) {
			return
		}
		tab.Type(kb.Tab)
	}
	tab.t.Fatalf("the keyboard cannot reach %s; the page: %.3000s", selector, tab.Text("body"))
}

// Use activates an element: by touch on a phone, and otherwise by keyboard alone.
func (tab *Tab) Use(selector string) {
	tab.t.Helper()
	tab.do(chromedp.WaitVisible(chromedp.CSS(selector)))
	if tab.screen.Touch {
		tab.do(chromedp.Tap(chromedp.CSS(selector)))
		return
	}
	tab.TabTo(selector)
	tab.Type(kb.Enter)
}

// Fill replaces the text of a field.
func (tab *Tab) Fill(selector, text string) {
	tab.t.Helper()
	tab.do(chromedp.WaitVisible(chromedp.CSS(selector)))
	if tab.screen.Touch {
		tab.do(chromedp.Tap(chromedp.CSS(selector)))
	}
	tab.TabTo(selector)
	Eval[bool](tab, "document.activeElement.select(), true")
	tab.Paste(text)
}

// PasteClipboardInto replaces the text of a field with what has been copied, and returns that.
func (tab *Tab) PasteClipboardInto(selector string) string {
	tab.Fill(selector, "x")
	paste := input.DispatchKeyEventParams{Type: "keyDown", Commands: []string{"selectAll", "paste"}}
	_, err := chromedp.Call(tab.ctx, input.DispatchKeyEvent, paste)
	require.NoError(tab.t, err)
	return Eval[string](tab, "document.activeElement.value")
}

// RequireSound checks what must hold of every page: it fits the screen, has no element that came from data,
// and has asked no other site for anything. name is that of its screenshot.
func (tab *Tab) RequireSound(name string) {
	tab.t.Helper()
	if *screenshots != "" {
		picture, err := chromedp.Run(tab.ctx, chromedp.FullScreenshot(100))
		require.NoError(tab.t, err)
		require.NoError(tab.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+tab.screen.Name+".png"), picture, 0o644))
	}
	require.LessOrEqual(tab.t, Eval[int64](tab, "document.documentElement.scrollWidth"), tab.screen.Width, "it is too wide")
	require.Zero(tab.t, Eval[int](tab, "document.images.length"), "markup in the data has become an element")
	const outside = `performance.getEntriesByType("resource")
		.map((r) => r.name).filter((url) => !url.startsWith(location.origin))`
	require.Empty(tab.t, Eval[[]string](tab, outside))
}
