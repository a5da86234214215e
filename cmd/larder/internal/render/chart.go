package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/larder/larder/cmd/larder/internal/helm"
	"github.com/larder/larder/internal/finder"
	"github.com/larder/larder/internal/yamldoc"
)

// release is a chart with values. The chart is in folder, or else remote.
type release struct {
	helm.Release
	at     place
	name   string
	folder string
	remote helm.Remote
	// versionAt is where the chart's version is written, if that is not at the release.
	versionAt place
	// files are where its values are written, the one that wins first.
	files []string
}

type valuesFile struct {
	path    string
	content []byte
}

func readValuesFiles(paths []string) (files []valuesFile, err error) {
	for _, path := range paths {
		content, err := readText(path)
		if err == nil {
			_, err = yamldoc.All(content)
		}
		if err != nil {
			return nil, fmt.Errorf("--values %s: %w", path, err)
		}
		files = append(files, valuesFile{path: absolute(path), content: content})
	}
	return files, nil
}

func (rel *release) addValues(u *unit, file valuesFile) {
	rel.Values = append(rel.Values, file.content)
	rel.files = slices.Insert(rel.files, 0, file.path)
	u.consumed = append(u.consumed, file.path)
}

func (rel *release) addValuesFile(u *unit, r *reader, path string) {
	content, err := finder.ReadFromFolder(path)
	if err != nil {
		u.warn("a values file was left out: %s", r.roots.shorten(err.Error()))
		return
	}
	rel.addValues(u, valuesFile{path: path, content: content})
}

// readChart renders a chart on its own, with the user's values.
func (r *reader) readChart(ctx context.Context, dir string) *unit {
	// With the user's values it is wanted, even if a release renders it too.
	u := &unit{path: dir, named: r.hasUserValues(), group: dir, home: homeOfChart(dir)}
	rel := release{at: u.home, folder: dir, Release: helm.Release{Set: r.options.Set}}
	for _, file := range r.values {
		rel.addValues(u, file)
	}
	if manifests, outcome := r.render(ctx, u, &rel); outcome == chartRendered {
		r.addRelease(u, rel, manifests)
	}
	return u
}

type chartOutcome int

const (
	chartRendered chartOutcome = iota
	// chartGuessed means that the images of its values have been added to the unit.
	chartGuessed
	// chartUnseen means that the chart is not at hand, which has been noted in the unit.
	chartUnseen
)

// render returns the manifests of a release, and adds the chart's files to the release's.
func (r *reader) render(ctx context.Context, u *unit, rel *release) ([]byte, chartOutcome) {
	path := r.obtain(ctx, u, *rel)
	if path == "" {
		return nil, chartUnseen
	}
	chart, err := helm.Load(path)
	if rel.folder != "" {
		rel.files = append(rel.files, filesOfChart(chart)...)
		u.consumed = append(u.consumed, path)
		for _, dependency := range chart.Dependencies {
			u.consumed = append(u.consumed, dependency.Folder(chart))
		}
	}
	if err == nil && chart.IsLibrary() {
		return nil, chartRendered
	}
	var manifests []byte
	if err == nil {
		manifests, err = r.helm.Render(ctx, chart, rel.Release)
	}
	if err == nil {
		return manifests, chartRendered
	}
	u.noteFetchFailure(err, rel.at)
	r.warnOfGuess(u, *rel, err)
	r.guessFromValues(u, chart, *rel)
	return nil, chartGuessed
}

// addRelease adds the images of a release that has been rendered.
func (r *reader) addRelease(u *unit, rel release, manifests []byte) {
	u.sourceFiles = rel.files
	r.addRendered(u, rendering{text: manifests, from: rel.files})
}

// warnOfGuess points at a chart in the repository, so that all its releases share one warning.
func (r *reader) warnOfGuess(u *unit, rel release, cause error) {
	at, message := rel.at, r.roots.shorten(cause.Error())
	if rel.folder != "" {
		at = homeOfChart(rel.folder)
		if u.parent != nil {
			u.group = rel.folder
		}
	}
	if rel.name != "" && errors.Is(cause, helm.ErrFailed) {
		message += " (with the values of " + rel.name + ")"
	}
	u.warnAt(at, "the chart was not rendered, so its images are guessed from its values: %s", message)
}

func homeOfChart(path string) place {
	if helm.IsChart(path) {
		return place{file: filepath.Join(path, helm.ChartFile)}
	}
	return place{file: path} // It is an archive.
}

// obtain returns the path of a release's chart, or "".
func (r *reader) obtain(ctx context.Context, u *unit, rel release) string {
	if rel.folder != "" {
		return rel.folder
	}
	if r.options.Fetcher == nil || !rel.remote.IsFetchable() {
		u.unseen = append(u.unseen, unseenRelease{at: rel.at, name: rel.name, fetchable: rel.remote.IsFetchable()})
		return ""
	}
	path, err := r.options.Fetcher.Fetch(ctx, rel.remote)
	if err != nil && !u.noteFetchFailure(err, cmp.Or(rel.versionAt, rel.at)) {
		u.warn("the images of the chart %.200q are unseen: %v", rel.remote.String(), err)
	}
	return path
}

// filesOfChart lists the files in which a chart's images may be written: values, then templates, then appVersion.
func filesOfChart(chart *helm.Chart) []string {
	var values, templates, descriptions []string
	folders := []string{chart.Path}
	for _, dependency := range chart.Dependencies {
		if folder := dependency.Folder(chart); folder != "" {
			folders = append(folders, folder)
		}
	}
	for _, folder := range folders {
		// A file that cannot be listed is only one place less to point at.
		_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, _ error) error {
			switch name := filepath.Base(path); {
			case entry == nil || entry.IsDir():
			case name == helm.ValuesFile:
				values = append(values, path)
			case name == helm.ChartFile:
				descriptions = append(descriptions, path)
			case slices.Contains(splitPath(path[len(folder):]), "templates"):
				templates = append(templates, path)
			}
			return nil
		})
	}
	// A chart's own values win over those of its subcharts, whose paths are longer.
	outermostFirst := func(a, b string) int { return len(splitPath(a)) - len(splitPath(b)) }
	slices.SortStableFunc(values, outermostFirst)
	slices.SortStableFunc(descriptions, outermostFirst)
	return slices.Concat(values, templates, descriptions)
}

// guessFromValues adds the images that a release's values spell out, with appVersion for a missing tag.
func (r *reader) guessFromValues(u *unit, chart *helm.Chart, rel release) {
	values, err := helm.MergeValues(chart, rel.Release)
	if err != nil {
		u.warn("%v", err)
		return
	}
	r.addRendered(u, rendering{text: values.Own, from: rel.files, defaultTag: chart.AppVersion, guessed: true})
	r.addRendered(u, rendering{text: values.OfDependencies, from: rel.files, guessed: true})
}
