package kustomize

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/larder/larder/internal/finder"
	"github.com/larder/larder/internal/text"
)

// renderedFile is a resource that exists only here, and holds what Helm made.
const renderedFile = ".rendered-by-helm.yaml"

// fileSystem is the disk as one build sees it. It notes what is read, and edits each kustomization on the way.
type fileSystem struct {
	filesys.FileSystem
	request Request
	level   leniency
	result  Result
}

func newFileSystem(request Request, level leniency) *fileSystem {
	return &fileSystem{FileSystem: filesys.MakeFsOnDisk(), request: request, level: level}
}

// lacksResources reports whether the build was given less than the kustomization names.
func (f *fileSystem) lacksResources() bool {
	return len(f.result.Remote)+len(f.result.Plugins)+len(f.result.Charts) > 0 || f.result.IsComponent
}

func (f *fileSystem) ReadFile(path string) ([]byte, error) {
	dir, name := filepath.Dir(path), filepath.Base(path)
	switch {
	case name == renderedFile:
		return []byte(f.request.Rendered[dir]), nil
	case f.request.Generate && dir == f.request.Dir && name == "kustomization.yaml":
		return f.edited(f.generated(), path)
	case f.request.Generate && dir == f.request.Dir && finder.IsKustomization(name):
		return nil, fs.ErrNotExist
	}
	content, err := f.read(path)
	if err != nil || !finder.IsKustomization(name) {
		return content, err
	}
	var k types.Kustomization
	if k.Unmarshal(content) != nil {
		return content, nil //nolint:nilerr // The library says what is wrong with it.
	}
	return f.edited(k, path)
}

func (f *fileSystem) generated() (k types.Kustomization) {
	for _, resource := range f.request.Resources {
		relative, _ := filepath.Rel(f.request.Dir, resource) // Both are absolute.
		k.Resources = append(k.Resources, relative)
	}
	return k
}

func (f *fileSystem) read(path string) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a file", path)
	case info.Size() > finder.MaxSize:
		return nil, fmt.Errorf("%s: %w", path, finder.ErrTooLarge)
	}
	f.result.Files = appendNew(f.result.Files, path)
	return text.ReadFile(path)
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// edited returns a kustomization that needs no network, no plugin and no secret.
func (f *fileSystem) edited(k types.Kustomization, path string) ([]byte, error) {
	dir := filepath.Dir(path)
	k.FixKustomization()
	if dir == f.request.Dir {
		f.result.IsComponent = k.Kind == types.ComponentKind
		addChanges(&k, f.request.Changes)
	}
	f.leaveOutRemote(&k, dir)
	f.leaveOutPlugins(&k, dir)
	leaveOutSecrets(&k)
	f.replaceCharts(&k, path)
	f.relax(&k, dir)
	k.MetaData = cmp.Or(k.MetaData, &types.ObjectMeta{}) // The library refuses one with nothing left in it.
	return json.Marshal(k)
}

func addChanges(k *types.Kustomization, changes Changes) {
	for _, image := range changes.Images {
		k.Images = slices.DeleteFunc(k.Images, func(own types.Image) bool { return own.Name == image.Name })
		k.Images = append(k.Images, image)
	}
	k.Patches = append(k.Patches, changes.Patches...)
	k.Components = append(k.Components, changes.Components...)
}

func (f *fileSystem) replaceCharts(k *types.Kustomization, path string) {
	dir := filepath.Dir(path)
	home := types.HelmDefaultHome
	if k.HelmGlobals != nil {
		home = cmp.Or(k.HelmGlobals.ChartHome, home)
	}
	for _, chart := range k.HelmCharts {
		f.result.Charts = append(f.result.Charts, Chart{HelmChart: chart, Kustomization: path, Home: resolve(dir, home)})
	}
	k.HelmCharts, k.HelmGlobals = nil, nil
	if f.request.Rendered[dir] != "" {
		k.Resources = append(k.Resources, renderedFile)
	}
}
