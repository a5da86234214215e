package kustomize

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/resid"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"
)

// leniency says how much of a kustomization a build may do without.
type leniency int

const (
	asWritten leniency = iota
	// optionalPatches lets a patch match nothing.
	optionalPatches
	// imagesOnly keeps the resources that can be read, and the changes to their images.
	imagesOnly
)

var remoteEntry = regexp.MustCompile(`^(\w[\w+:]*://|git@|git::|github\.com[/:])`)

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (f *fileSystem) leaveOutRemote(k *types.Kustomization, dir string) {
	isRemote := func(entry string) bool {
		if !remoteEntry.MatchString(entry) || exists(resolve(dir, entry)) {
			return false
		}
		f.result.Remote = appendNew(f.result.Remote, entry)
		return true
	}
	lists := []*[]string{&k.Resources, &k.Components, &k.Generators, &k.Transformers, &k.Configurations, &k.Crds}
	for _, list := range lists {
		*list = slices.DeleteFunc(*list, isRemote)
	}
	k.Patches = slices.DeleteFunc(k.Patches, func(patch types.Patch) bool { return isRemote(patch.Path) })
	if remoteEntry.MatchString(k.OpenAPI["path"]) {
		k.OpenAPI = nil
	}
}

func (f *fileSystem) leaveOutPlugins(k *types.Kustomization, dir string) {
	isPlugin := func(entry string) bool {
		for _, object := range f.objectsOf(entry, dir) {
			if object.GetApiVersion() != "builtin" {
				f.result.Plugins = appendNew(f.result.Plugins, object.GetKind())
				return true
			}
		}
		return false
	}
	k.Generators = slices.DeleteFunc(k.Generators, isPlugin)
	k.Transformers = slices.DeleteFunc(k.Transformers, isPlugin)
	k.Validators = nil
}

// objectsOf parses an entry that is a file's name, or else YAML itself. It is empty if that fails.
func (f *fileSystem) objectsOf(entry, dir string) []*kyaml.RNode {
	content, err := f.read(resolve(dir, entry))
	if err != nil {
		content = []byte(entry)
	}
	objects, _ := kio.FromBytes(content)
	return objects
}

// leaveOutSecrets empties generated secrets. Their files are often kept out of
// the repository, and the library quotes them in its errors.
func leaveOutSecrets(k *types.Kustomization) {
	for i := range k.SecretGenerator {
		k.SecretGenerator[i].KvPairSources = types.KvPairSources{}
	}
	k.Replacements = slices.DeleteFunc(k.Replacements, func(r types.ReplacementField) bool {
		return r.Source != nil && r.Source.Kind == "Secret" && strings.HasPrefix(r.Source.FieldPath, "data")
	})
}

func (f *fileSystem) relax(k *types.Kustomization, dir string) {
	if f.level == asWritten {
		return
	}
	// This moves the older kinds of patch into Patches. It can only fail later, over labels.
	_ = k.FixKustomizationPreMarshalling(filesys.MakeFsInMemory())
	switch f.level {
	case optionalPatches:
		k.Patches = f.patchesWithTargets(k, dir)
		k.Vars = nil //nolint:staticcheck // Kustomizations still have them, and one fails if its source was left out.
	case imagesOnly:
		f.noteFilesOfPatches(k, dir)
		isUnusable := func(entry string) bool { return !f.isUsable(entry, dir) }
		*k = types.Kustomization{
			TypeMeta:   k.TypeMeta,
			Namespace:  k.Namespace,
			NamePrefix: k.NamePrefix,
			NameSuffix: k.NameSuffix,
			Images:     k.Images,
			Resources:  slices.DeleteFunc(k.Resources, isUnusable),
			Components: slices.DeleteFunc(k.Components, isUnusable),
		}
	}
}

// patchesWithTargets gives each patch a target, since only a patch without one must match something.
func (f *fileSystem) patchesWithTargets(k *types.Kustomization, dir string) (patches []types.Patch) {
	withTargets := func(entry string) {
		for _, object := range f.objectsOf(entry, dir) {
			target := resid.NewResId(resid.Gvk{Kind: object.GetKind()}, regexp.QuoteMeta(object.GetName()))
			patches = append(patches, types.Patch{Patch: object.MustString(), Target: &types.Selector{ResId: target}})
		}
	}
	for _, patch := range k.Patches {
		if patch.Target == nil {
			withTargets(patch.Path + patch.Patch)
		} else {
			patches = append(patches, patch)
		}
	}
	return patches
}

// noteFilesOfPatches keeps patches that are not applied from being taken for manifests of their own.
func (f *fileSystem) noteFilesOfPatches(k *types.Kustomization, dir string) {
	for _, patch := range k.Patches {
		_, _ = f.read(resolve(dir, patch.Path+patch.Patch))
	}
}

// isUsable reports whether a resource is a folder with a kustomization, or a file of Kubernetes objects.
func (f *fileSystem) isUsable(entry, dir string) bool {
	path := resolve(dir, entry)
	if entry == renderedFile || FileIn(path) != "" {
		return true
	}
	content, err := f.read(path)
	if err != nil {
		return false
	}
	objects, err := kio.FromBytes(content)
	isIncomplete := func(object *kyaml.RNode) bool { return object.GetKind() == "" || object.GetName() == "" }
	if err != nil || slices.ContainsFunc(objects, isIncomplete) {
		f.result.Unreadable = appendNew(f.result.Unreadable, path)
		return false
	}
	return true
}
