package render

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/larder/larder/cmd/larder/internal/helm"
	"github.com/larder/larder/cmd/larder/internal/kustomize"
)

type applicationSpec struct {
	Source      *applicationSource  `yaml:"source"`
	Sources     []applicationSource `yaml:"sources"`
	Destination struct {
		Namespace string `yaml:"namespace"`
	} `yaml:"destination"`
}

type applicationSource struct {
	RepoURL        string          `yaml:"repoURL"`
	Path           string          `yaml:"path"`
	Chart          string          `yaml:"chart"`
	TargetRevision string          `yaml:"targetRevision"`
	Helm           applicationHelm `yaml:"helm"`
	Plugin         *struct{}       `yaml:"plugin"`
	Kustomize      struct {
		Images     []string      `yaml:"images"`
		Patches    []types.Patch `yaml:"patches"`
		Components []string      `yaml:"components"`
	} `yaml:"kustomize"`
}

type applicationHelm struct {
	ReleaseName             string    `yaml:"releaseName"`
	ValueFiles              []string  `yaml:"valueFiles"`
	IgnoreMissingValueFiles bool      `yaml:"ignoreMissingValueFiles"`
	Values                  string    `yaml:"values"`
	ValuesObject            yaml.Node `yaml:"valuesObject"`
	SkipTests               bool      `yaml:"skipTests"`
	Parameters              []struct {
		Name        string `yaml:"name"`
		Value       string `yaml:"value"`
		ForceString bool   `yaml:"forceString"`
	} `yaml:"parameters"`
}

func (r *reader) followApplication(ctx context.Context, u *unit, o *object) error {
	spec, err := specOf[applicationSpec](o)
	if err != nil {
		return err
	}
	if len(spec.Sources) == 0 && spec.Source != nil {
		spec.Sources = []applicationSource{*spec.Source}
	}
	for _, source := range spec.Sources {
		rel := release{at: o.at, name: o.label, Release: helm.Release{
			Name:      cmp.Or(source.Helm.ReleaseName, o.name),
			Namespace: spec.Destination.Namespace,
			SkipTests: source.Helm.SkipTests,
		}}
		folder := r.inRepository(o.at.file, source.Path)
		switch {
		case source.Chart != "" || strings.HasPrefix(source.RepoURL, "oci://"):
			rel.remote = source.remote()
			r.followApplicationChart(ctx, u, o, rel, source.Helm)
		case source.Path == "": // It only lends its files to another source.
		case folder != "" && helm.IsChart(folder) && kustomize.FileIn(folder) == "":
			rel.folder = folder
			r.followApplicationChart(ctx, u, o, rel, source.Helm)
		case folder == "" || kustomize.FileIn(folder) != "" || isTop(source.Path):
			r.followFolder(ctx, u, o, deployment{path: source.Path, changes: source.changes()})
		case source.Plugin != nil || hasJsonnet(folder):
			u.warn("the images that Jsonnet or a plugin makes for %s are unseen", o.label)
		default: // Plain manifests are read as any other files.
		}
	}
	if len(u.unseen)+len(u.failedCharts) > 0 {
		u.superseded = nil // Its values are all that is known of that source.
	}
	return nil
}

func hasJsonnet(dir string) bool {
	entries, _ := os.ReadDir(dir) // Walking the folder has named any error.
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return strings.HasSuffix(entry.Name(), ".jsonnet") })
}

func (s applicationSource) remote() helm.Remote {
	remote := helm.Remote{Repository: s.RepoURL, Name: s.Chart, Version: s.TargetRevision}
	if !strings.Contains(s.RepoURL, "://") {
		remote.Repository = "oci://" + s.RepoURL
	}
	return remote
}

func (s applicationSource) changes() kustomize.Changes {
	changes := kustomize.Changes{Patches: s.Kustomize.Patches, Components: s.Kustomize.Components}
	for _, override := range s.Kustomize.Images {
		changes.Images = append(changes.Images, imageOverride(override))
	}
	return changes
}

// imageOverride reads [OLD=]NAME[:TAG][@DIGEST].
func imageOverride(text string) (image types.Image) {
	old, name, renames := strings.Cut(text, "=")
	if !renames {
		name = text
	}
	name, image.Digest, _ = strings.Cut(name, "@")
	if colon := strings.LastIndexByte(name, ':'); colon > strings.LastIndexByte(name, '/') {
		name, image.NewTag = name[:colon], name[colon+1:]
	}
	image.Name = name
	if renames {
		image.Name = old
		image.NewName = strings.TrimPrefix(name, "*") // A star keeps the name.
	}
	return image
}

func (r *reader) followApplicationChart(ctx context.Context, u *unit, o *object, rel release, settings applicationHelm) {
	usedBefore := len(u.consumed)
	for _, file := range settings.ValueFiles {
		path := r.valuesFileOf(o, rel, file)
		if _, err := os.Stat(path); err == nil {
			rel.addValuesFile(u, r, path)
		} else if !settings.IgnoreMissingValueFiles && (rel.folder != "" || r.options.Fetcher != nil) {
			u.warn("%s was rendered without the values in %.200q", o.label, file)
		}
	}
	if settings.ValuesObject.Kind == yaml.MappingNode {
		rel.addValuesNode(&settings.ValuesObject)
	} else {
		rel.Values = append(rel.Values, []byte(settings.Values))
	}
	for _, parameter := range settings.Parameters {
		setting := parameter.Name + "=" + strings.ReplaceAll(parameter.Value, ",", `\,`)
		if parameter.ForceString {
			rel.SetString = append(rel.SetString, setting)
		} else {
			rel.Set = append(rel.Set, setting)
		}
	}
	rel.files = slices.Concat(r.filesOf(o), rel.files)

	manifests, outcome := r.render(ctx, u, &rel)
	if outcome == chartUnseen {
		u.consumed = u.consumed[:usedBefore] // Its values files are then read as they are.
		return
	}
	u.superseded = append(u.superseded, o)
	if outcome == chartRendered {
		r.addRelease(u, rel, manifests)
	}
}

// valuesFileOf finds a file that is given from the chart's folder, or from the top of a repository.
func (r *reader) valuesFileOf(o *object, rel release, file string) string {
	switch {
	case strings.HasPrefix(file, "$"):
		_, path, _ := strings.Cut(file, "/")
		return r.inRepository(o.at.file, path)
	case strings.HasPrefix(file, "/"):
		return r.inRepository(o.at.file, file)
	case rel.folder == "":
		return ""
	}
	return resolve(rel.folder, file)
}
