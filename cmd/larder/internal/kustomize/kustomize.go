// Package kustomize builds kustomizations with the kustomize library, with no plugins and no network.
//
// The library keeps global state, may end the program, and has no bound on its memory.
// So builds run in worker processes, which are copies of this program.
package kustomize

import (
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v4"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/larder/larder/internal/finder"
	"github.com/larder/larder/internal/yamldoc"
)

// Request says what to build. Its paths are absolute.
type Request struct {
	Dir string
	// Generate builds Resources, in place of any kustomization in Dir.
	Generate  bool
	Resources []string
	Changes   Changes
	// Rendered has the manifests that stand for the Helm charts of a kustomization, by its folder.
	Rendered map[string]string
}

// Changes are what Flux or Argo CD add to a kustomization before they build it.
type Changes struct {
	Images     []types.Image `yaml:"images"`
	Patches    []types.Patch `yaml:"patches"`
	Components []string      `yaml:"components"`
}

// Result is what a build gave.
type Result struct {
	// Built is set if there are Manifests, even if Failure says that they lack something.
	Built     bool
	Manifests string
	// Failure says why the kustomization does not build as it is written.
	Failure string
	// IsComponent is set for a component that is built alone, whose patches are for the resources of others.
	IsComponent bool
	// Files were read, in this order.
	Files []string
	// Unreadable are the resources that were left out because they do not parse.
	Unreadable []string
	// Remote and Plugins are the entries that were left out because they need the network, or a program.
	Remote, Plugins []string
	// Charts are left out too, unless the request has their manifests.
	Charts []Chart
}

// Chart is an entry of helmCharts.
type Chart struct {
	types.HelmChart
	// Kustomization is the file that has the entry.
	Kustomization string
	// Home is the folder in which local charts are.
	Home string
}

// FileIn returns the path of a folder's kustomization, or "" if it has none.
func FileIn(dir string) string {
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

// Includes lists the files and folders that a folder's kustomization is made of. It fails if that is not YAML.
func Includes(dir string) (paths []string, err error) {
	content, err := finder.ReadFromFolder(FileIn(dir))
	if err != nil {
		return nil, err
	}
	var k struct{ Resources, Bases, Components, Generators, Transformers []string }
	err = yamldoc.Each(content, func(root *yaml.Node) error {
		_ = root.Load(&k) // The build says what is wrong with a field.
		return nil
	})
	for _, entry := range slices.Concat(k.Resources, k.Bases, k.Components, k.Generators, k.Transformers) {
		if path, err := filepath.EvalSymlinks(resolve(dir, entry)); err == nil {
			paths = append(paths, path)
		}
	}
	return paths, err
}

func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}
