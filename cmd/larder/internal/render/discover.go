package render

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/larder/larder/cmd/larder/internal/helm"
	"github.com/larder/larder/cmd/larder/internal/kustomize"
	"github.com/larder/larder/internal/finder"
)

// discovery is what the named paths hold.
type discovery struct {
	kustomizations, charts []string
	files                  []looseFile
	// includes has what each kustomization is made of.
	includes map[string][]string
	// named are the files that the user gave, which are read whatever else uses them.
	named map[string]bool
}

// looseFile is a file that is read as it is, unless something turns out to use it.
type looseFile struct {
	path string
	// owner is the chart that it is in, or the kustomization that it is beside.
	owner string
	// err is set for a folder that could not be listed, or a kustomization that is not YAML.
	err error
}

// buildFolders are hidden, and yet hold CI pipelines and Dockerfiles.
var buildFolders = []string{".github", ".gitlab", ".devcontainer"}

// chartParts are only helm's to read.
var chartParts = []string{"templates", "charts", "crds", helm.ChartFile, helm.ValuesFile, "values.schema.json"}

func (r *reader) discover() discovery {
	found := discovery{named: map[string]bool{}, includes: map[string][]string{}}
	for _, root := range r.roots {
		dir := filepath.Dir(root.path)
		switch {
		case r.isExcluded(root.path):
		case root.isDir:
			r.walk(root.path, "", &found)
		case !r.options.NoRender && root.path == kustomize.FileIn(dir):
			found.named[root.path] = !found.addKustomization(dir)
		case !r.options.NoRender && filepath.Base(root.path) == helm.ChartFile:
			found.charts = append(found.charts, dir)
		case !r.options.NoRender && filepath.Ext(root.path) == ".tgz":
			found.charts = append(found.charts, root.path)
		default:
			found.named[root.path] = true
			found.files = append(found.files, looseFile{path: root.path})
		}
	}
	return found
}

// walk lists a folder. chart is the folder of the chart that it is in, if any.
func (r *reader) walk(dir, chart string, found *discovery) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		found.files = append(found.files, looseFile{path: dir, err: err})
		return
	}
	isChart := helm.IsChart(dir)
	if isChart && !r.options.NoRender {
		chart = dir
		found.charts = append(found.charts, dir)
	}
	owner := chart
	kustomization := kustomize.FileIn(dir)
	if kustomization != "" && !r.options.NoRender && !r.isExcluded(kustomization) && found.addKustomization(dir) {
		owner = dir
	}

	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		isRendered := !r.options.NoRender && slices.Contains(chartParts, entry.Name())
		isHelms := isChart && (isRendered || entry.Name() == "templates")
		switch {
		case isHelms, r.isHidden(entry), r.isExcluded(path):
		case entry.IsDir():
			r.walk(path, chart, found)
		case path == kustomization && !r.options.NoRender:
		case finder.MayDeclare(path), finder.IsSheet(path), r.options.BuildImages && finder.HasDockerfileName(path):
			found.files = append(found.files, looseFile{path: path, owner: owner})
		}
	}
}

func (r *reader) isHidden(entry fs.DirEntry) bool {
	name := entry.Name()
	isForBuilds := slices.Contains(buildFolders, name) || strings.HasPrefix(name, ".gitlab-ci")
	return strings.HasPrefix(name, ".") && (!r.options.BuildImages || !isForBuilds)
}

// addKustomization reports whether a folder's kustomization is YAML. If not, it is added as a file that cannot be read.
func (found *discovery) addKustomization(dir string) bool {
	includes, err := kustomize.Includes(dir)
	if err != nil {
		found.files = append(found.files, looseFile{path: kustomize.FileIn(dir), err: err})
		return false
	}
	found.kustomizations = append(found.kustomizations, dir)
	found.includes[dir] = includes
	return true
}

// outermost lists the kustomizations that no other one includes, and one of each circle, whose build then fails.
func (found *discovery) outermost() (dirs []string) {
	included := found.includedBy(found.kustomizations)
	dirs = slices.DeleteFunc(slices.Clone(found.kustomizations), func(dir string) bool { return included[dir] })
	reached := found.includedBy(dirs)
	for _, dir := range found.kustomizations {
		if included[dir] && !reached[dir] {
			dirs = append(dirs, dir)
			maps.Copy(reached, found.includedBy([]string{dir}))
		}
	}
	return dirs
}

// includedBy returns what some kustomizations include, directly or not.
func (found *discovery) includedBy(dirs []string) map[string]bool {
	included := map[string]bool{}
	for pending := slices.Clone(dirs); len(pending) > 0; pending = pending[1:] {
		includes, known := found.includes[pending[0]]
		if !known && isDir(pending[0]) {
			includes, _ = kustomize.Includes(pending[0]) // It is outside the named folders. The build says what is wrong.
		}
		for _, path := range includes {
			if !included[path] {
				included[path] = true
				pending = append(pending, path)
			}
		}
	}
	return included
}
