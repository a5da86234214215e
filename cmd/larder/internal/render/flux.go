package render

import (
	"cmp"
	"context"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/larder/larder/cmd/larder/internal/helm"
	"github.com/larder/larder/cmd/larder/internal/kustomize"
)

type helmReleaseSpec struct {
	Chart struct {
		Spec helmChartSpec `yaml:"spec"`
	} `yaml:"chart"`
	ChartRef        reference    `yaml:"chartRef"`
	ReleaseName     string       `yaml:"releaseName"`
	TargetNamespace string       `yaml:"targetNamespace"`
	Values          yaml.Node    `yaml:"values"`
	ValuesFrom      []valuesFrom `yaml:"valuesFrom"`
	Test            struct {
		Enable bool `yaml:"enable"`
	} `yaml:"test"`
	PostRenderers []struct {
		Kustomize kustomize.Changes `yaml:"kustomize"`
	} `yaml:"postRenderers"`
}

type helmChartSpec struct {
	Chart       string    `yaml:"chart"`
	Version     string    `yaml:"version"`
	SourceRef   reference `yaml:"sourceRef"`
	ValuesFiles []string  `yaml:"valuesFiles"`
}

type valuesFrom struct {
	Kind       string `yaml:"kind"`
	Name       string `yaml:"name"`
	ValuesKey  string `yaml:"valuesKey"`
	TargetPath string `yaml:"targetPath"`
	Optional   bool   `yaml:"optional"`
}

// sourceSpec is that of a HelmRepository or an OCIRepository.
type sourceSpec struct {
	URL      string `yaml:"url"`
	Insecure bool   `yaml:"insecure"`
	Ref      struct {
		Tag    string `yaml:"tag"`
		SemVer string `yaml:"semver"`
		Digest string `yaml:"digest"`
	} `yaml:"ref"`
}

func (r *reader) followHelmRelease(ctx context.Context, u *unit, o *object, known objectIndex) error {
	spec, err := specOf[helmReleaseSpec](o)
	if err != nil {
		return err
	}
	rel := release{at: o.at, name: o.label, Release: helm.Release{
		Name:      cmp.Or(spec.ReleaseName, o.name),
		Namespace: cmp.Or(spec.TargetNamespace, o.namespace),
		SkipTests: !spec.Test.Enable,
	}}
	if err := r.findFluxChart(u, &rel, spec, o, known); err != nil {
		return err
	}
	configMaps, missing := r.addValuesFrom(&rel, spec.ValuesFrom, o, known)
	rel.addValuesNode(&spec.Values)
	rel.files = slices.Concat(r.filesOf(o), rel.files)

	manifests, outcome := r.render(ctx, u, &rel)
	if outcome == chartUnseen {
		return nil
	}
	u.superseded = append(u.superseded, o)
	u.superseded = append(u.superseded, configMaps...)
	for _, from := range missing {
		u.warn("%s was rendered without the values in the %s %q", o.label, from.Kind, from.Name)
	}
	if outcome == chartRendered {
		for _, step := range spec.PostRenderers {
			manifests = r.postRender(ctx, u, manifests, step.Kustomize)
		}
		r.addRelease(u, rel, manifests)
	}
	return nil
}

// findFluxChart says in rel where its chart is, if that can be told.
func (r *reader) findFluxChart(u *unit, rel *release, spec helmReleaseSpec, o *object, known objectIndex) (err error) {
	chart, from := spec.Chart.Spec, o
	if spec.ChartRef.Kind == "HelmChart" {
		from = known.find(spec.ChartRef, o)
		if from == nil {
			return nil
		}
		chart, err = specOf[helmChartSpec](from)
	} else if spec.ChartRef.Name != "" {
		chart.SourceRef = spec.ChartRef
	}

	if chart.SourceRef.Kind == "GitRepository" {
		r.findChartInRepository(u, rel, chart, o)
	} else if source := known.find(chart.SourceRef, from); source != nil && err == nil {
		var repository sourceSpec
		repository, err = specOf[sourceSpec](source)
		rel.remote = helm.Remote{Repository: repository.URL, Name: chart.Chart, Version: chart.Version}
		rel.remote.PlainHTTP = repository.Insecure
		if source.kind == "OCIRepository" {
			rel.remote.Version = cmp.Or(repository.Ref.SemVer, repository.Ref.Tag, "latest")
			rel.remote.Digest = repository.Ref.Digest
			rel.versionAt = source.at
		}
	}
	return err
}

func (r *reader) findChartInRepository(u *unit, rel *release, chart helmChartSpec, o *object) {
	folder := r.inRepository(o.at.file, chart.Chart)
	if folder == "" || !helm.IsChart(folder) {
		return
	}
	rel.folder = folder
	for _, file := range chart.ValuesFiles {
		rel.addValuesFile(u, r, cmp.Or(r.inRepository(o.at.file, file), file))
	}
}

// addValuesFrom returns the ConfigMaps that it has used, and the entries that may matter but are not in the repository.
func (r *reader) addValuesFrom(
	rel *release, entries []valuesFrom, o *object, known objectIndex,
) (used []*object, missing []valuesFrom) {
	for _, from := range entries {
		configMap := known.find(reference{Kind: from.Kind, Name: from.Name}, o)
		value, found := dataOf(configMap)[cmp.Or(from.ValuesKey, helm.ValuesFile)]
		mayMatter := from.TargetPath == "" || strings.Contains(strings.ToLower(from.TargetPath), "image")
		switch {
		case !found && !from.Optional && mayMatter:
			missing = append(missing, from)
		case !found:
		case from.TargetPath != "":
			rel.Set = append(rel.Set, from.TargetPath+"="+value)
		default:
			rel.Values = append(rel.Values, []byte(value))
		}
		if found {
			used = append(used, configMap)
			rel.files = slices.Concat(r.filesOf(configMap), rel.files)
		}
	}
	return used, missing
}

// dataOf is empty for a ConfigMap that is nil or not valid.
func dataOf(configMap *object) map[string]string {
	var whole struct {
		Data map[string]string `yaml:"data"`
	}
	if configMap != nil {
		_ = yaml.Load(configMap.text, &whole)
	}
	return whole.Data
}

func (rel *release) addValuesNode(values *yaml.Node) {
	if values.Kind == yaml.MappingNode {
		content, _ := yaml.Marshal(values) // It has just been parsed.
		rel.Values = append(rel.Values, content)
	}
}

func (r *reader) postRender(ctx context.Context, u *unit, manifests []byte, changes kustomize.Changes) []byte {
	dir := absolute(os.TempDir()) // Any folder will do, since nothing is read from it.
	rendered := map[string]string{dir: string(manifests)}
	result := r.kustomize.Build(ctx, kustomize.Request{Dir: dir, Generate: true, Changes: changes, Rendered: rendered})
	if result.Failure != "" {
		u.warn("its postRenderers were not all applied: %.300s", result.Failure)
	}
	if !result.Built {
		return manifests
	}
	return []byte(result.Manifests)
}

type fluxKustomizationSpec struct {
	Changes   kustomize.Changes `yaml:",inline"`
	Path      string            `yaml:"path"`
	SourceRef reference         `yaml:"sourceRef"`
	PostBuild *struct {
		Substitute     map[string]string `yaml:"substitute"`
		SubstituteFrom []reference       `yaml:"substituteFrom"`
	} `yaml:"postBuild"`
}

func (r *reader) followFluxKustomization(ctx context.Context, u *unit, o *object, known objectIndex) error {
	spec, err := specOf[fluxKustomizationSpec](o)
	if err != nil {
		return err
	}
	var variables map[string]string
	if spec.PostBuild != nil {
		variables = map[string]string{}
		for _, from := range spec.PostBuild.SubstituteFrom {
			maps.Copy(variables, dataOf(known.find(from, o)))
		}
		maps.Copy(variables, spec.PostBuild.Substitute)
	}
	r.followFolder(ctx, u, o, deployment{
		path:            spec.Path,
		changes:         spec.Changes,
		variables:       variables,
		isOwnRepository: spec.SourceRef.Name == "flux-system", // flux bootstrap names it so.
	})
	return nil
}

// fluxVariable is ${NAME}, with any default. Another dollar before it escapes it.
var fluxVariable = regexp.MustCompile(`\$?\$\{(\w+)(:?[-=]([^}]*))?\}`)

// substitute leaves a variable that has no value here, since it may have one in a Secret.
func substitute(manifests string, variables map[string]string) string {
	return fluxVariable.ReplaceAllStringFunc(manifests, func(written string) string {
		match := fluxVariable.FindStringSubmatch(written)
		value, isSet := variables[match[1]]
		// Flux would put in any text. Only a part of an image's name matters here, and keeps the YAML valid.
		value = cmp.Or(value, match[3])
		if strings.HasPrefix(written, "$$") || !isSet && match[2] == "" || !plainValue.MatchString(value) {
			return written
		}
		return value
	})
}

var plainValue = regexp.MustCompile(`^(\w[\w./:@+-]*)?$`)
