package agent

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/nodeconfig"
)

// The first line of each file is a mark that names its owner. Files that wait for an agent, as on a new
// node or across a restart, name the install. A running agent adds this to the name. An agent of an
// earlier release, which removes its files whenever it stops, then no longer takes them for its own.
const runningSuffix = " (running)"

const (
	// settleTime is longer than an agent of an earlier release takes to go through its files.
	settleTime   = 200 * time.Millisecond
	maxAdoptions = 5
)

// adopt takes over the files that wait for an agent, or that one of an earlier release keeps.
func (a *Agent) adopt() error { return a.changeOwner(a.install, a.Hosts.Agent) }

// adoptFromRunningAgent is adopt beside an agent of an earlier release, which takes no lock. If that
// one looks while a folder has changed hands in part, it removes the rest, and so those are put back.
func (a *Agent) adoptFromRunningAgent(ctx context.Context) error {
	adopted, err := a.withNewOwner(a.install, a.Hosts.Agent)
	undone := adopted
	for range maxAdoptions {
		if err != nil || len(undone) == 0 {
			break
		}
		err = replaceTogether(undone)
		pause.For(ctx, settleTime)
		undone = maps.Clone(adopted)
		maps.DeleteFunc(undone, func(path string, wanted []byte) bool {
			present, _ := os.ReadFile(path) // One that is missing differs.
			return bytes.Equal(present, wanted)
		})
	}
	return err
}

func (a *Agent) changeOwner(from, to string) error {
	files, err := a.withNewOwner(from, to)
	if err != nil {
		return err
	}
	return replaceTogether(files)
}

// withNewOwner returns the files of one owner by path, as they are with the mark of another.
func (a *Agent) withNewOwner(from, to string) (map[string][]byte, error) {
	oldMark, newMark := markOf(from), markOf(to)
	files := map[string][]byte{}
	names, err := fs.Glob(os.DirFS(a.Dir), "*/[^.]*")
	for _, name := range names {
		path := filepath.Join(a.Dir, name)
		content, _ := os.ReadFile(path) // What cannot be read is nobody's.
		if rest, marked := bytes.CutPrefix(content, []byte(oldMark)); marked {
			files[path] = append([]byte(newMark), rest...)
		}
	}
	return files, err
}

// replaceTogether writes all the files before it renames any, so that they change within microseconds.
func replaceTogether(files map[string][]byte) (err error) {
	stagedAt := func(path string) string { return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new") }
	for path, content := range files {
		defer os.Remove(stagedAt(path)) //nolint:errcheck // It is gone unless something has failed.
		if err := writeDurably(stagedAt(path), content); err != nil {
			return err
		}
	}
	for path := range files {
		err = errors.Join(err, os.Rename(stagedAt(path), path))
	}
	return err
}

func writeDurably(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Sync(), file.Close())
}

func markOf(owner string) string {
	// The configuration is valid, so there is a file.
	config := nodeconfig.Config{Mirror: placeholderMirror, CatchAll: true, Agent: owner}
	plan, _ := nodeconfig.NewPlan("containerd", config)
	mark, _, _ := strings.Cut(plan.Files[0].Content, "\n")
	return mark
}
