package render

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ryanuber/go-glob"
)

// root is a path that the user named. Inside this package every other path is absolute.
type root struct {
	given, path string
	isDir       bool
}

type roots []root

func rootsOf(paths []string) (all roots, err error) {
	for _, given := range paths {
		if given == Stdin {
			all = append(all, root{given: StdinName, path: Stdin})
			continue
		}
		info, statErr := os.Stat(given)
		if statErr != nil {
			err = errors.Join(err, statErr)
			continue
		}
		all = append(all, root{given: given, path: absolute(given), isDir: info.IsDir()})
	}
	return all, err
}

// absolute follows links as kustomize does, so that one file has one path.
func absolute(path string) string {
	path, _ = filepath.Abs(path) // It fails only with no working folder, and then so does reading.
	if resolved, err := filepath.EvalSymlinks(path); err == nil && !strings.HasPrefix(path, "/dev/") {
		return resolved
	}
	return path
}

func isInside(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// show spells a path as the user would: from the path that was named, or else from the working folder.
func (all roots) show(path string) string {
	for _, r := range all {
		if path == r.path {
			return r.given
		}
		if r.isDir && isInside(path, r.path) {
			return filepath.Join(r.given, strings.TrimPrefix(path, r.path))
		}
	}
	relative, err := filepath.Rel(absolute("."), path)
	if err != nil || slices.ContainsFunc(all, func(r root) bool { return filepath.IsAbs(r.given) }) {
		return path
	}
	return relative
}

// shorten spells the paths in a message of helm or kustomize as show does.
func (all roots) shorten(message string) string {
	for _, r := range all {
		if r.isDir && r.path != "/" {
			message = strings.ReplaceAll(message, r.path+"/", strings.TrimPrefix(filepath.Clean(r.given)+"/", "./"))
		}
	}
	return message
}

// isExcluded reports whether a pattern matches a path or a folder above it, at any depth.
func (r *reader) isExcluded(path string) bool {
	if len(r.options.Exclude) == 0 || path == Stdin {
		return false
	}
	shown := "/" + filepath.Clean(r.roots.show(path)) + "/"
	return slices.ContainsFunc(r.options.Exclude, func(pattern string) bool {
		pattern = strings.TrimPrefix(strings.Trim(filepath.Clean(pattern), "/"), "**/")
		return glob.Glob("*/"+strings.TrimSuffix(pattern, "/**")+"/*", shown)
	})
}

// repositoryFolders lists the folders that may be the top of a file's repository, from which Flux and
// Argo CD give paths. Outside Git, the folder that was named is the likeliest, and then the nearest.
func (r *reader) repositoryFolders(file string) (folders []string) {
	if file == Stdin {
		file = filepath.Join(absolute("."), StdinName)
	}
	for dir := filepath.Dir(file); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return []string{dir}
		}
		if slices.ContainsFunc(r.roots, func(named root) bool { return named.path == dir }) {
			folders = slices.Insert(folders, 0, dir)
		} else {
			folders = append(folders, dir)
		}
	}
	return folders
}

// inRepository finds a path that an object in file gives. It is "" if this repository has no such thing.
func (r *reader) inRepository(file, path string) string {
	for _, top := range r.repositoryFolders(file) {
		candidate := filepath.Join(top, path)
		if _, err := os.Stat(candidate); err == nil && isInside(candidate, top) {
			return absolute(candidate)
		}
	}
	return ""
}

func splitPath(path string) []string { return strings.Split(path, string(filepath.Separator)) }
