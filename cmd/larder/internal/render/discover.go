package render

import (
	"io/fs"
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
	// named are the paths that the user gave, which are read whatever else uses them.
	named map[string]bool
}

// looseFile is a file that is read as it is, unless something turns out to use it.
type looseFile struct {
	path string
	// owner is the chart that it is in, or the kustomization that it is beside.
	owner string
	// err is set for a folder that could not be listed.
	err error
}

// buildFolders are hidden, and yet hold CI pipelines and Dockerfiles.
var buildFolders = []string{".github", ".gitlab", ".devcontainer"}

// chartParts are only helm's to read.
var chartParts = []string{"templates", "charts", "crds", helm.ChartFile, helm.ValuesFile, "values.schema.json"}

func (r *reader) discover() discovery {
	found := discovery{named: map[string]bool{}}
	for _, root := range r.roots {
		dir := filepath.Dir(root.path)
		switch {
		case r.isExcluded(root.path):
		case root.isDir:
			found.named[root.path] = true
			r.walk(root.path, "", &found)
		case !r.options.NoRender && root.path == kustomize.FileIn(dir):
			found.named[dir] = true
			found.kustomizations = append(found.kustomizations, dir)
		case !r.options.NoRender && filepath.Base(root.path) == helm.ChartFile:
			found.named[dir] = true
			found.charts = append(found.charts, dir)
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
	if kustomization != "" && !r.options.NoRender && !r.isExcluded(kustomization) {
		owner = dir
		found.kustomizations = append(found.kustomizations, dir)
	}

	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		isHelms := isChart && (entry.Name() == "templates" || !r.options.NoRender && slices.Contains(chartParts, entry.Name()))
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

// outermost lists the kustomizations that were named, or that no other one includes.
func (found discovery) outermost() []string {
	included := map[string]bool{}
	var include func(dir string)
	include = func(dir string) {
		for _, path := range kustomize.Includes(dir) {
			if !included[path] && isDir(path) {
				included[path] = true
				include(path)
			}
		}
	}
	for _, dir := range found.kustomizations {
		include(dir)
	}
	return slices.DeleteFunc(slices.Clone(found.kustomizations), func(dir string) bool { return included[dir] })
}
