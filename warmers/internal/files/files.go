// Package files keeps a warm list for each watched file.
package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/internal/reload"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/preflight"
)

// pollEvery is how often files are looked at. Polling follows the symbolic links
// that a ConfigMap volume swaps, which file notifications lose track of.
const pollEvery = 500 * time.Millisecond

var (
	errNoImages      = errors.New("it has no images")
	errOnlyMalformed = errors.New("the file has no other images")
)

// Watcher follows some files and folders. Only one goroutine may scan at a time.
type Watcher struct {
	roots  []string
	editor lists.Editor
	log    *slog.Logger

	// seen has each file as it was when it was last read.
	seen map[string]fs.FileInfo
	// missing are the lists whose files were not there at the last scan.
	missing map[lists.Key]bool
	skipped skippedFiles
}

// NewWatcher returns a watcher that has read nothing yet.
func NewWatcher(roots []string, editor lists.Editor, log *slog.Logger) *Watcher {
	return &Watcher{roots: roots, editor: editor, log: log, seen: map[string]fs.FileInfo{}}
}

// Run scans until ctx ends, or there is nothing left to watch or to delete.
func (w *Watcher) Run(ctx context.Context) {
	for len(w.roots)+len(w.missing) > 0 && pause.For(ctx, pollEvery) {
		w.Scan(ctx)
	}
}

// Scan brings the lists in line with the files.
func (w *Watcher) Scan(ctx context.Context) {
	present := map[lists.Key]bool{}
	unreachable := map[string]error{}
	for _, root := range w.roots {
		root, _ = filepath.Abs(root) // It fails only with no working directory, and then so does Stat.
		paths, inFolder, err := filesOf(root)
		if err != nil {
			unreachable[root] = err
		}
		for _, path := range paths {
			present[keyOf(path)] = true
			w.readIfChanged(ctx, path, inFolder)
		}
	}
	w.skipped.keepOnly(present)
	w.deleteMissing(ctx, present, unreachable)
}

// filesOf lists a folder's files. Any other root, even one that does not exist, is taken for a file.
func filesOf(root string) (paths []string, inFolder bool, err error) {
	info, err := os.Stat(root)
	if err != nil || !info.IsDir() {
		return []string{root}, false, err
	}
	paths, err = imagelist.Files(root)
	return paths, true, err
}

func keyOf(path string) lists.Key {
	return lists.Key{Source: lists.FromFile, Namespace: filepath.Dir(path), Name: filepath.Base(path)}
}

// deleteMissing deletes the list of a file that has been gone for two scans, since editors
// replace files. A folder that cannot be read says nothing about its files.
func (w *Watcher) deleteMissing(ctx context.Context, present map[lists.Key]bool, unreachable map[string]error) {
	missing := map[lists.Key]bool{}
	for _, list := range w.editor.Store.Lists() {
		if list.Source != lists.FromFile || present[list.Key] {
			continue
		}
		path := filepath.Join(list.Namespace, list.Name)
		delete(w.seen, path)
		if err := errorOfFolder(path, unreachable); err != nil {
			w.report(ctx, list.Key, err)
			continue
		}
		missing[list.Key] = true
		if w.missing[list.Key] {
			w.report(ctx, list.Key, w.editor.Delete(ctx, list.Key, nil))
		}
	}
	w.missing = missing
}

func errorOfFolder(path string, unreachable map[string]error) error {
	for root, err := range unreachable {
		if strings.HasPrefix(path, root+string(filepath.Separator)) {
			return err
		}
	}
	return nil
}

func (w *Watcher) readIfChanged(ctx context.Context, path string, inFolder bool) {
	key := keyOf(path)
	info, err := os.Stat(path)
	if err != nil {
		delete(w.seen, path)
		w.report(ctx, key, err)
		return
	}
	if reload.Unchanged(w.seen[path], info) || !info.Mode().IsRegular() {
		return
	}
	w.seen[path] = info

	spec, err := readSpec(path)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		delete(w.seen, path) // It may become readable without changing.
	}
	old := w.editor.Store.Get(key)
	if inFolder && !old.Exists() && mayBeSomethingElse(path, err) {
		w.log.Warn("a watched file was skipped", "file", path, "cause", err)
		w.skipped.add(key, Skipped{File: path, Cause: err.Error()})
		return
	}
	w.skipped.remove(key)
	if err == nil && len(old.Images)+len(old.Patterns) > 0 {
		err = spec.Malformed() // A typing mistake must not cost an image its pin.
	}
	if err == nil {
		err = w.put(ctx, path, spec)
	}
	w.report(ctx, key, err)
}

// mayBeSomethingElse reports whether a file that could not be read as a list may not be meant as one.
// A folder can hold a Service beside its Deployment, or a LICENSE, all of whose lines are malformed references.
func mayBeSomethingElse(path string, err error) bool {
	return errors.Is(err, errNoImages) || errors.Is(err, errOnlyMalformed) && filepath.Ext(path) == ""
}

func (w *Watcher) put(ctx context.Context, path string, spec lists.Spec) error {
	_, err := w.editor.Put(ctx, keyOf(path), spec, nil)
	if err != nil {
		delete(w.seen, path) // There may be room for it later.
	}
	return err
}

func readSpec(path string) (lists.Spec, error) {
	var found imagelist.List
	if err := found.ReadPath(path); err != nil {
		return lists.Spec{}, err
	}
	spec := lists.Spec{Patterns: found.Patterns()}
	spec.Images, spec.Warnings = preflight.Pulled(&found)
	isWellFormed := func(image imagelist.Image) bool { return image.Invalid == "" }
	if len(spec.Patterns) == 0 && !slices.ContainsFunc(spec.Images, isWellFormed) {
		if malformed := spec.Malformed(); malformed != nil {
			return lists.Spec{}, fmt.Errorf("%w; %w", malformed, errOnlyMalformed)
		}
		if len(spec.Warnings) > 0 {
			return lists.Spec{}, fmt.Errorf("%s; %w", spec.Warnings[0], errNoImages)
		}
		return lists.Spec{}, fmt.Errorf("%s: %w", path, errNoImages)
	}
	return spec, nil
}

// report shows on a list why its file cannot be used, or that it can.
func (w *Watcher) report(ctx context.Context, key lists.Key, cause error) {
	if cause == nil {
		w.editor.Store.SetSourceError(key, "")
		return
	}
	if !w.editor.Store.Get(key).Exists() {
		// An empty list is made to show the error on. If that fails, the log still tells.
		_, _ = w.editor.Put(ctx, key, lists.Spec{}, nil)
	}
	if w.editor.Store.SetSourceError(key, cause.Error()) && ctx.Err() == nil {
		w.log.Error("a warm file cannot be used; its last good version stays in force", "list", key.Name, "cause", cause)
	}
}
