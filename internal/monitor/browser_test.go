package monitor_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"
)

// A browser is one tab of a headless Chromium, driven by the DevTools protocol
// over a pair of pipes.
type browser struct {
	t       *testing.T
	in, out *os.File
	replies *bufio.Reader
	calls   int
	session string
	// faults are uncaught exceptions, and breaches of the content policy.
	faults []string
}

func startBrowser(t *testing.T) *browser {
	path, err := exec.LookPath("chromium")
	if err != nil || runtime.GOOS == "windows" {
		t.Skip("needs chromium on PATH, and pipes that it can inherit")
	}
	// Not t.TempDir, which fails the test if a child process outlives the browser by a moment.
	profile, err := os.MkdirTemp("", "perkv-chromium-")
	must(t, err)
	cmd := exec.Command(path, "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile, "--window-size=1280,2000",
		"--disable-gpu", "--disable-quic", "--disable-dev-shm-usage", "--no-first-run", "--no-proxy-server", "--disable-sync",
		"--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it refuses to start otherwise
	}
	commands, in, err := os.Pipe()
	must(t, err)
	out, replies, err := os.Pipe()
	must(t, err)
	cmd.ExtraFiles = []*os.File{commands, replies}
	must(t, cmd.Start())
	commands.Close()
	replies.Close()
	t.Cleanup(func() {
		in.Close() // which tells it to quit
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait() // how it ends is not under test
		out.Close()
		os.RemoveAll(profile)
	})

	b := &browser{t: t, in: in, out: out, replies: bufio.NewReader(out)}
	var tab struct{ TargetID, SessionID string }
	must(t, b.call("Target.createTarget", object{"url": "about:blank"}, &tab))
	must(t, b.call("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}, &tab))
	b.session = tab.SessionID
	b.do("Runtime.enable", nil)
	b.do("Log.enable", nil)
	return b
}

type object = map[string]any

// call returns the browser's refusal, if any. A broken pipe ends the test.
func (b *browser) call(method string, params object, result any) error {
	b.t.Helper()
	b.calls++
	request, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  object `json:"params,omitempty"`
	}{b.calls, b.session, method, params})
	must(b.t, err)
	_, err = b.in.Write(append(request, 0))
	must(b.t, err)
	must(b.t, b.out.SetReadDeadline(time.Now().Add(patience)))
	for {
		message, err := b.replies.ReadBytes(0)
		must(b.t, err)
		var reply struct {
			ID                    int
			Method                string
			Params, Result, Error json.RawMessage
		}
		must(b.t, json.Unmarshal(message[:len(message)-1], &reply))
		switch params := string(reply.Params); {
		case reply.Method == "Runtime.exceptionThrown", reply.Method == "Log.entryAdded" && strings.Contains(params, `"source":"security"`):
			b.faults = append(b.faults, params)
		case reply.ID != b.calls:
		case reply.Error != nil:
			return fmt.Errorf("%s: %s", method, reply.Error)
		default:
			return json.Unmarshal(reply.Result, result)
		}
	}
}

func (b *browser) do(method string, params object) {
	b.t.Helper()
	must(b.t, b.call(method, params, new(any)))
}

// eval returns a JavaScript expression's value, or what went wrong, as text.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	var reply struct {
		Result struct{ Value, Description any }
	}
	if err := b.call("Runtime.evaluate", object{"expression": expression, "awaitPromise": true}, &reply); err != nil {
		return err.Error() // the page is being replaced
	}
	if reply.Result.Value == nil {
		return fmt.Sprint(reply.Result.Description)
	}
	return fmt.Sprint(reply.Result.Value)
}

// await waits until an expression's value contains each of the wanted texts.
func (b *browser) await(expression string, want ...string) {
	b.t.Helper()
	awaitText(b.t, func() string { return b.eval(expression) + strings.Join(b.faults, "\n") }, want...)
}

func (b *browser) awaitText(selector string, want ...string) {
	b.t.Helper()
	b.await(fmt.Sprintf("document.querySelector(%q).textContent", selector), want...)
}

// click clicks with the mouse, at a fraction of an element's width.
func (b *browser) click(selector string, across float64) {
	b.t.Helper()
	var at struct{ X, Y float64 }
	where := b.eval(fmt.Sprintf(`{
		const element = document.querySelector(%q);
		element.scrollIntoView({block: "center"});
		const box = element.getBoundingClientRect();
		JSON.stringify({x: box.left + %v * box.width, y: box.top + box.height / 2});
	}`, selector, across))
	if json.Unmarshal([]byte(where), &at) != nil {
		b.t.Fatalf("%s: %s", selector, where)
	}
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.do("Input.dispatchMouseEvent", object{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": 1})
	}
}

// activate clicks an element wherever the live parts of the page have moved it to.
func (b *browser) activate(selector string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`document.querySelector(%q).click(), "clicked"`, selector), "clicked")
}

// enter replaces the text of a field, and submits its form.
func (b *browser) enter(selector, text string) {
	b.t.Helper()
	b.eval(fmt.Sprintf("{ const field = document.querySelector(%q); field.focus(); field.select() }", selector))
	b.do("Input.insertText", object{"text": text})
	b.do("Input.dispatchKeyEvent", object{"type": "keyDown", "key": "Enter", "text": "\r"})
}

func (b *browser) press(key string) {
	b.t.Helper()
	b.do("Input.dispatchKeyEvent", object{"type": "keyDown", "key": key})
}
