package render

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/larder/larder/cmd/larder/internal/helm"
	"github.com/larder/larder/cmd/larder/internal/kustomize"
	"github.com/larder/larder/internal/finder"
)

// deployment is a folder of manifests as Flux or Argo CD apply it.
type deployment struct {
	// path is from the top of the repository.
	path      string
	changes   kustomize.Changes
	variables map[string]string
}

// followFolder builds the folder that an object deploys, if it is in this repository.
func (r *reader) followFolder(ctx context.Context, u *unit, o *object, d deployment) {
	dir := r.inRepository(o.at.file, d.path)
	switch {
	case dir == "" && !finder.Unexpanded(d.path):
		u.unseen = append(u.unseen, unseenRelease{at: o.at, name: o.label})
		return
	// A folder that has the object itself is how Flux manages its own installation, and is read anyway.
	case !isDir(dir), isInside(o.at.file, dir), filepath.Clean("/"+d.path) == "/", r.isExcluded(dir):
		return
	}
	request := kustomize.Request{Dir: dir, Changes: d.changes}
	u.group = dir
	if kustomize.FileIn(dir) == "" {
		request.Generate = true
		request.Resources = r.resourcesIn(dir)
	}
	u.sourceFiles = r.filesOf(o)
	u.superseded = append(u.superseded, o)
	r.build(ctx, u, request, d.variables)
}

// resourcesIn lists what Flux builds from a folder with no kustomization: the manifests and kustomizations below it.
func (r *reader) resourcesIn(dir string) (resources []string) {
	entries, _ := os.ReadDir(dir) // Walking the folder has named any error.
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case strings.HasPrefix(entry.Name(), "."), r.isExcluded(path), helm.IsChart(path):
		case entry.IsDir() && kustomize.FileIn(path) != "":
			resources = append(resources, path)
		case entry.IsDir():
			resources = append(resources, r.resourcesIn(path)...)
		case slices.Contains([]string{".yaml", ".yml"}, filepath.Ext(path)) && len(r.sources.get(path).objects) > 0:
			resources = append(resources, path)
		}
	}
	return resources
}
