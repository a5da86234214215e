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
	// isOwnRepository is set if the source is known to be this repository.
	isOwnRepository bool
}

// followFolder builds the folder that an object deploys, if it is in this repository.
func (r *reader) followFolder(ctx context.Context, u *unit, o *object, d deployment) {
	dir := r.inRepository(o.at.file, d.path)
	// Every repository has a top folder, so that path says nothing of which one is meant.
	mayBeOtherTop := isTop(d.path) && !d.isOwnRepository && kustomize.FileIn(dir) == ""
	switch {
	case finder.Unexpanded(d.path), dir == "", mayBeOtherTop:
		u.unseen = append(u.unseen, unseenRelease{at: o.at, name: o.label})
		return
	case !isDir(dir), r.isExcluded(dir):
		return
	case isInside(o.at.file, dir):
		// This is how Flux manages its own installation. The folder is read anyway.
		if len(d.changes.Images)+len(d.variables) > 0 {
			u.warn("the images and variables of %s were not applied, since it is inside the folder that it deploys", o.label)
		}
		return
	}
	request := kustomize.Request{Dir: dir, Changes: d.changes}
	u.group = dir
	if file := kustomize.FileIn(dir); file != "" {
		u.home = place{file: file}
	} else {
		request.Generate = true
		request.Resources = r.resourcesIn(dir)
	}
	u.sourceFiles = r.filesOf(o)
	u.superseded = append(u.superseded, o)
	r.build(ctx, u, request, d.variables)
}

func isTop(path string) bool { return filepath.Clean("/"+path) == "/" }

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
