package render

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/larder/larder/internal/finder"
	"github.com/larder/larder/registry/oci"
)

// pastImages are those of an earlier commit. The value is true for one that was only guessed.
type pastImages map[string]bool

func spelledOut(text string) string {
	if ref, err := oci.ParseReference(finder.Tidy(text)); err == nil {
		return ref.String()
	}
	return text
}

// has does not let a guess about the past hide an image that is now certain.
// A chart's dependencies, for one, are often at hand but not committed.
func (past pastImages) has(text string, guessed bool) bool {
	if len(past) == 0 || finder.Unexpanded(text) {
		return false
	}
	wasGuessed, found := past[spelledOut(text)]
	return found && (guessed || !wasGuessed)
}

func (past pastImages) add(text string, guessed bool) {
	reference := spelledOut(text)
	if wasGuessed, found := past[reference]; !found || wasGuessed {
		past[reference] = guessed
	}
}

// imagesAt reads the same paths as they were at a Git revision.
func (r *reader) imagesAt(ctx context.Context, revision string) (pastImages, error) {
	scratch, err := os.MkdirTemp("", "larder-git-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch) //nolint:errcheck // It is only a temporary folder.
	old := checkout{dir: filepath.Join(absolute(scratch), "tree")}
	if err := old.write(ctx, r.firstFolder(), revision); err != nil {
		return nil, fmt.Errorf("--changed-since %s: %w", revision, err)
	}

	then := newReader(r.options, r.declaredOnly)
	defer then.kustomize.Close()
	for _, root := range r.roots {
		if root.path = old.pathOf(root.path); root.path != "" && isDir(root.path) == root.isDir {
			then.roots = append(then.roots, root)
		}
	}
	for _, file := range r.values {
		if isInside(file.path, old.top) {
			file.path = old.pathOf(file.path)
			file.content, _ = readText(file.path) // A file that is new had no values.
		}
		then.values = append(then.values, file)
	}
	return imagesOf(then.readAll(ctx, then.discover())), ctx.Err()
}

// firstFolder is where git looks for the repository.
func (r *reader) firstFolder() string {
	i := slices.IndexFunc(r.roots, func(r root) bool { return r.path != Stdin })
	switch {
	case i < 0:
		return "."
	case r.roots[i].isDir:
		return r.roots[i].path
	}
	return filepath.Dir(r.roots[i].path)
}

func imagesOf(units []*unit) pastImages {
	past := pastImages{}
	for _, u := range units {
		for _, f := range u.findings {
			for _, m := range f.mentions {
				if !m.NeverPulled {
					past.add(m.Text, f.guessed)
				}
			}
		}
		for _, chart := range u.failedCharts {
			if chart.Failure.Verdict.Broken() {
				past.add(chart.Chart.String(), false)
			}
		}
	}
	return past
}

// checkout is a copy of the repository in top, as it was.
type checkout struct{ top, dir string }

// write uses an index of its own, so that the user's files, index and branch stay as they are.
func (c *checkout) write(ctx context.Context, inside, revision string) error {
	git := func(dir string, args ...string) (string, error) {
		args = append([]string{"-C", dir, "-c", "core.sparseCheckout=false"}, args...)
		command := exec.CommandContext(ctx, "git", args...)
		command.Env = append(os.Environ(), "GIT_INDEX_FILE="+c.dir+".index", "GIT_LFS_SKIP_SMUDGE=1")
		out, err := command.Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			err = fmt.Errorf("git: %s", bytes.TrimSpace(exit.Stderr))
		}
		return strings.TrimSpace(string(out)), err
	}
	top, err := git(inside, "rev-parse", "--show-toplevel")
	if err != nil {
		return err
	}
	c.top = absolute(top)
	commit, err := git(top, "rev-parse", "--verify", "--end-of-options", revision+"^{commit}")
	if err != nil {
		return errors.New("the repository has no such commit; a shallow clone may have to fetch it first")
	}
	if _, err := git(top, "read-tree", commit); err != nil {
		return err
	}
	if _, err := git(top, "checkout-index", "--all", "--prefix="+c.dir+"/"); err != nil {
		return err
	}
	// This marks the top, from which Flux and Argo CD give paths.
	return os.MkdirAll(filepath.Join(c.dir, ".git"), 0o700)
}

// pathOf returns where a path of the repository is in the copy, or "" if it is not there.
func (c *checkout) pathOf(path string) string {
	if !isInside(path, c.top) {
		return ""
	}
	path = filepath.Join(c.dir, strings.TrimPrefix(path, c.top))
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}
