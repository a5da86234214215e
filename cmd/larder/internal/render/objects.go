package render

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/larder/larder/internal/finder"
	"github.com/larder/larder/internal/yamldoc"
)

// The kinds of object that deploy something, with their groups.
const (
	helmRelease       = "helm.toolkit.fluxcd.io/HelmRelease"
	fluxKustomization = "kustomize.toolkit.fluxcd.io/Kustomization"
	application       = "argoproj.io/Application"
	applicationSet    = "argoproj.io/ApplicationSet"
)

// maxObjects bounds what one unit keeps. Past it, objects are only read as they are.
const maxObjects = 10_000

// object is one that deploys something, or that such an object may refer to.
type object struct {
	groupKind, kind, namespace, name string
	// label is the Object of its mentions.
	label string
	at    place
	unit  *unit
	// text is YAML, which takes less memory than its nodes.
	text   []byte
	digest [sha256.Size]byte
}

func isKept(o finder.Object) bool {
	kinds := []string{helmRelease, fluxKustomization, application, applicationSet, "v1/ConfigMap"}
	return o.Group == "source.toolkit.fluxcd.io" || slices.Contains(kinds, o.Group+"/"+o.Kind)
}

func (u *unit) keep(o finder.Object, at place) {
	if !isKept(o) || len(u.objects) == maxObjects {
		return
	}
	if len(u.objects) == maxObjects-1 {
		u.warn("only its first %d releases, sources and ConfigMaps are followed", maxObjects)
	}
	node, err := yamldoc.WithoutAliases(o.Node)
	if err != nil {
		return // It is then only read as it is.
	}
	text, _ := yaml.Marshal(node) // It has just been parsed.
	kept := &object{
		groupKind: o.Group + "/" + o.Kind, kind: o.Kind, namespace: o.Namespace, name: o.Name,
		label: o.Object, at: at, unit: u, text: text, digest: sha256.Sum256(text),
	}
	u.objects = append(u.objects, kept)
	if !kept.deploys() {
		u.surroundings = sha256.Sum256(slices.Concat(u.surroundings[:], kept.digest[:]))
	}
}

func (o *object) deploys() bool {
	return slices.Contains([]string{helmRelease, fluxKustomization, application, applicationSet}, o.groupKind)
}

// key is the same for an object that several kustomizations give alike, with the same things to refer to.
func (o *object) key() string {
	return fmt.Sprintf("%s %x %x", o.at.file, o.digest, o.unit.surroundings)
}

// ancestors lists the objects through which this one is deployed, the nearest first.
func (o *object) ancestors() (above []*object) {
	for parent := o.unit.parent; parent != nil; parent = parent.unit.parent {
		above = append(above, parent)
	}
	return above
}

// specOf reads an object's spec.
func specOf[T any](o *object) (T, error) {
	var whole struct {
		Spec T `yaml:"spec"`
	}
	err := yaml.Load(o.text, &whole, yaml.WithUniqueKeys(false))
	return whole.Spec, err
}

// objectIndex finds the objects that others refer to. Its zero value is ready for use.
type objectIndex struct {
	byName map[[2]string][]*object
}

func (index *objectIndex) add(objects []*object) {
	if index.byName == nil {
		index.byName = map[[2]string][]*object{}
	}
	for _, o := range objects {
		key := [2]string{o.kind, o.name}
		index.byName[key] = append(index.byName[key], o)
	}
}

// reference is how one object names another.
type reference struct {
	Kind      string `yaml:"kind"`
	Name      string `yaml:"name"`
	Namespace string `yaml:"namespace"`
}

// find returns the likeliest object, or nil. Namespaces are often set only when a manifest is applied,
// and each cluster may have an object of that name, so the nearest one wins: in the same build, above it, or by its file.
func (index objectIndex) find(to reference, from *object) *object {
	namespace := cmp.Or(to.Namespace, from.namespace)
	ancestors := from.ancestors()
	var best *object
	bestScore := -1
	for _, o := range index.byName[[2]string{to.Kind, to.Name}] {
		if o.namespace != namespace && o.namespace != "" && namespace != "" {
			continue
		}
		if o.unit == from.unit {
			return o
		}
		score := sharedFolders(o.at.file, from.at.file)
		isAbove := func(ancestor *object) bool { return ancestor.unit == o.unit }
		if slices.ContainsFunc(ancestors, isAbove) {
			score = math.MaxInt
		}
		if score > bestScore {
			best, bestScore = o, score
		}
	}
	return best
}

func sharedFolders(a, b string) (count int) {
	first, second := splitPath(a), splitPath(b)
	for count < min(len(first), len(second)) && first[count] == second[count] {
		count++
	}
	return count
}

// follow reads what an object deploys.
func (r *reader) follow(ctx context.Context, o *object, known objectIndex, withinLimits bool) *unit {
	u := &unit{group: o.unit.group, home: o.at, parent: o, surroundings: o.unit.surroundings}
	if slices.ContainsFunc(o.ancestors(), func(above *object) bool { return above.at == o.at && above.name == o.name }) {
		return u // It deploys itself.
	}
	if !withinLimits {
		u.warn("%s was not followed: the limits are %d levels and %d releases", o.label, maxWaves, maxFollowed)
		return u
	}
	var err error
	switch o.groupKind {
	case helmRelease:
		err = r.followHelmRelease(ctx, u, o, known)
	case fluxKustomization:
		err = r.followFluxKustomization(ctx, u, o, known)
	case application:
		err = r.followApplication(ctx, u, o)
	case applicationSet:
		u.warn("%s is not expanded, so the values and charts that it would deploy are unseen", o.label)
	}
	if err != nil {
		u.warn("%s was not followed, since it is not valid: %.200s", o.label, err.Error())
	}
	return u
}

// filesOf lists the files that declare or patch an object, the one that wins first.
func (r *reader) filesOf(o *object) []string {
	if len(o.unit.sourceFiles) <= 1 {
		return []string{o.at.file}
	}
	isThis := func(written finder.Origin) bool { return isSameObject(written.Object, o.label) }
	return slices.DeleteFunc(slices.Clone(o.unit.sourceFiles), func(file string) bool {
		objects := r.sources.get(file).objects
		// A file with no object in it may be a patch, or the values in a generated ConfigMap.
		mayChangeIt := finder.IsKustomization(file) || len(objects) == 0
		return file != o.at.file && !mayChangeIt && !slices.ContainsFunc(objects, isThis)
	})
}
