// Package tutorial runs the commands of a page of the manual, and compares their output with the page's.
//
// Each sh block is a step. A text block after it lists lines that the step must print, in order.
// In those, ... stands for anything. A comment on the line before a step changes how it is run:
//
//	<!-- exits 1 -->       the step must end with that status
//	<!-- repeat -->        the reader is to run it again until it prints those lines
//	<!-- not run: WHY -->  it is left out
package tutorial

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	stepTimeout   = 5 * time.Minute
	repeatTimeout = 90 * time.Second
)

type step struct{ comment, script, output string }

var block = regexp.MustCompile("(?s)(?:<!-- ([^\n]*) -->\n)?```(\\w+)\n(.*?)```")

func stepsOf(page string) (steps []step) {
	for _, found := range block.FindAllStringSubmatch(page, -1) {
		comment, language, content := found[1], found[2], found[3]
		switch language {
		case "sh":
			steps = append(steps, step{comment: comment, script: content})
		case "text":
			steps[len(steps)-1].output = content
		}
	}
	return steps
}

// Run types a page's commands into one shell, which starts in dir. local gives what is different on this machine.
func Run(t *testing.T, page, dir string, local *strings.Replacer) {
	content, err := os.ReadFile(page)
	require.NoError(t, err)
	steps := stepsOf(local.Replace(string(content)))
	require.NotEmpty(t, steps)

	sh := startShell(t, dir)
	for _, s := range steps {
		if strings.HasPrefix(s.comment, "not run") {
			continue
		}
		wantStatus, _ := strconv.Atoi(strings.TrimPrefix(s.comment, "exits ")) // Any other step must succeed.
		deadline := time.Now().Add(repeatTimeout)
		output, status := sh.run(s.script)
		for s.comment == "repeat" && firstMissing(s.output, output) != "" && time.Now().Before(deadline) {
			time.Sleep(time.Second)
			output, status = sh.run(s.script)
		}
		require.Equal(t, wantStatus, status, "%s\n%s", s.script, output)
		require.Empty(t, firstMissing(s.output, output), "%s\nprints:\n%s", s.script, output)
	}
}

// varying are the sizes and ages, which differ from run to run.
var varying = regexp.MustCompile(`\b([0-9.]+ (B|KiB|MiB)|now|\d+ (second|minute)s? ago)\b`)

func normalize(line string) string {
	return varying.ReplaceAllString(strings.Join(strings.Fields(line), " "), "#")
}

// firstMissing gives the first of the wanted lines that the output does not have after those before it.
func firstMissing(wanted, output string) string {
	lines := strings.Split(output, "\n")
	for want := range strings.Lines(wanted) {
		if normalize(want) == "" {
			continue
		}
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(normalize(want)), `\.\.\.`, ".*") + "$")
		for len(lines) > 0 && !pattern.MatchString(normalize(lines[0])) {
			lines = lines[1:]
		}
		if len(lines) == 0 {
			return want
		}
		lines = lines[1:]
	}
	return ""
}

// shell is a bash that keeps its variables and its background jobs from step to step.
type shell struct {
	t        *testing.T
	input    io.Writer
	statuses *bufio.Scanner
	files    string
	kill     func()
}

func startShell(t *testing.T, dir string) *shell {
	cmd := exec.CommandContext(t.Context(), "bash")
	cmd.Dir = dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	statuses, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	sh := &shell{t: t, input: input, statuses: bufio.NewScanner(statuses), files: t.TempDir()}
	sh.kill = func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) } // Its jobs may all have ended.
	t.Cleanup(func() {
		sh.kill()
		_ = cmd.Wait()
	})
	return sh
}

// run gives the status of the step's last command that failed, or 0.
func (sh *shell) run(script string) (output string, status int) {
	scriptFile, outputFile := filepath.Join(sh.files, "step"), filepath.Join(sh.files, "output")
	require.NoError(sh.t, os.WriteFile(scriptFile, []byte("trap 'failed=$?' ERR\n"+script), 0o600))
	defer time.AfterFunc(stepTimeout, sh.kill).Stop()

	_, err := fmt.Fprintf(sh.input, "failed=0; source %q >%q 2>&1 </dev/null; echo $failed\n", scriptFile, outputFile)
	require.NoError(sh.t, err)
	ended := sh.statuses.Scan()
	printed, err := os.ReadFile(outputFile)
	require.NoError(sh.t, err)
	require.True(sh.t, ended, "this step did not end:\n%s\n%s", script, printed)
	status, err = strconv.Atoi(sh.statuses.Text())
	require.NoError(sh.t, err)
	return string(printed), status
}
