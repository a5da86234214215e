// Package child runs a throwaway larder serve as a process of its own.
package child

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// Server is a running mirror, on loopback, with an empty cache.
type Server struct {
	URL, AdminURL string
	PID           int
	// Stop ends it and deletes its cache.
	Stop func()
}

var serving = regexp.MustCompile(`msg=serving listen=(\S+) admin=(\S+)`)

// Serve starts the binary with args. No LARDER_* variable reaches it, so it cannot touch a real cache.
func Serve(ctx context.Context, binary string, args ...string) (*Server, error) {
	dir, err := os.MkdirTemp("", "larder-")
	if err != nil {
		return nil, err
	}
	common := []string{"serve", "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", "--data-dir=" + dir}
	cmd := exec.CommandContext(ctx, binary, append(common, args...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "LARDER_") })
	logs, err := cmd.StderrPipe()
	err = errors.Join(err, cmd.Start())
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	stop := func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		_ = os.RemoveAll(dir)
	}

	var last string
	for lines := bufio.NewScanner(logs); lines.Scan(); last = lines.Text() {
		if addresses := serving.FindStringSubmatch(lines.Text()); addresses != nil {
			go func() { _, _ = io.Copy(io.Discard, logs) }()
			return &Server{
				URL:      "http://" + addresses[1],
				AdminURL: "http://" + addresses[2],
				PID:      cmd.Process.Pid,
				Stop:     stop,
			}, nil
		}
	}
	stop()
	return nil, fmt.Errorf("the throwaway mirror did not start: %s", last)
}

// AnonymousMemory is a process's resident memory that no file backs, in bytes. It needs Linux.
func AnonymousMemory(pid int) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	var kib int64
	_, line, _ := strings.Cut(string(status), "RssAnon:")
	_, err = fmt.Sscan(line, &kib)
	return kib << 10, err
}
