package rig

import (
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/child"
)

// Process is a program that ends with the test.
type Process struct {
	Output *Buffer
	Cmd    *exec.Cmd
	// Wait waits for the program to end, and may be called again.
	Wait func() error
}

// Start runs a program in the background.
func Start(t testing.TB, command ...string) *Process {
	t.Helper()
	p := &Process{Output: new(Buffer), Cmd: exec.CommandContext(t.Context(), command[0], command[1:]...)}
	p.Cmd.Stdout, p.Cmd.Stderr = p.Output, p.Output
	require.NoError(t, p.Cmd.Start())
	p.Wait = sync.OnceValue(p.Cmd.Wait)
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			output := p.Output.String()
			t.Logf("%s:\n%s", command[0], output[max(0, len(output)-16<<10):])
		}
	})
	return p
}

// Kill is kill -9.
func (p *Process) Kill() {
	_ = p.Cmd.Process.Kill() // It may have ended already.
	_ = p.Wait()
}

// Terminate sends SIGTERM.
func (p *Process) Terminate() { _ = p.Cmd.Process.Signal(syscall.SIGTERM) }

// AnonymousMemory is the program's resident memory that no file backs, in bytes. It needs Linux.
func (p *Process) AnonymousMemory() (int64, error) { return child.AnonymousMemory(p.Cmd.Process.Pid) }

// Larder is a running larder serve.
type Larder struct {
	*Process
	Client
	Admin Client
}

var serving = regexp.MustCompile(`msg=serving listen=(\S+) admin=(\S+) `)

// ServeCommand is a larder serve on free loopback ports that knows no public upstream.
func ServeCommand(dir string, args ...string) []string {
	command := []string{
		"larder", "serve", "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0",
		"--no-built-in-upstreams", "--data-dir=" + dir,
	}
	return append(command, args...)
}

// Serve runs a command that starts larder serve, and waits until it listens.
func Serve(t testing.TB, command []string) *Larder {
	t.Helper()
	p := Start(t, command...)
	Eventually(t, "Larder listens", func() bool { return serving.MatchString(p.Output.String()) })
	addresses := serving.FindStringSubmatch(p.Output.String())
	return &Larder{Process: p, Client: NewClient(t, "http://"+addresses[1]), Admin: NewClient(t, "http://"+addresses[2])}
}

// Metric adds up the series of a metric that have all the given labels.
func (l *Larder) Metric(name string, labels ...string) float64 {
	return l.Admin.Metric(name, labels...)
}
