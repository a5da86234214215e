package render

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/larder/larder/cmd/larder/internal/helm"
	"github.com/larder/larder/cmd/larder/internal/kustomize"
	"github.com/larder/larder/internal/finder"
	"github.com/larder/larder/registry/oci"
)

func (r *reader) readKustomization(ctx context.Context, dir string) *unit {
	u := &unit{path: dir, group: dir, home: place{file: kustomize.FileIn(dir)}}
	r.build(ctx, u, kustomize.Request{Dir: dir}, nil)
	return u
}

// build adds the images of a kustomization to u. variables, if there are any, are Flux's.
func (r *reader) build(ctx context.Context, u *unit, request kustomize.Request, variables map[string]string) {
	result := r.kustomize.Build(ctx, request)
	rendered, chartFiles := r.renderCharts(ctx, u, result.Charts)
	if len(rendered) > 0 {
		request.Rendered = rendered
		result = r.kustomize.Build(ctx, request)
	}
	if !result.Built {
		u.warn("it does not build, so its files were read as they are: %.300s", r.roots.shorten(result.Failure))
		r.readUnbuilt(u, request)
		return
	}
	u.sourceFiles = slices.Concat(u.sourceFiles, inOrderOfPrecedence(result.Files), chartFiles)
	u.use(result.Files)
	r.warnOfGaps(u, result)

	manifests := result.Manifests
	if variables != nil {
		manifests = substitute(manifests, variables)
	}
	r.addRendered(u, rendering{text: []byte(manifests), from: u.sourceFiles, guessed: result.Failure != ""})
	if result.IsComponent {
		leaveOutUntagged(u)
	}
	if len(result.Remote) > 0 || len(u.unseen) > 0 {
		r.addOverrides(u, result.Files)
	}
}

// leaveOutUntagged is for a component that nothing includes. It leaves such images for its users to replace.
func leaveOutUntagged(u *unit) {
	for i := range u.findings {
		f := &u.findings[i]
		f.mentions = slices.DeleteFunc(f.mentions, func(m finder.Mention) bool {
			isUntagged := !strings.Contains(m.Text, ":")
			if isUntagged {
				const message = "%.200q was left out as a placeholder, since no kustomization includes its component"
				u.warnAt(place{file: f.file, line: m.Line}, message, m.Text)
			}
			return isUntagged
		})
	}
}

// use notes files, and the folders of the kustomizations among them.
func (u *unit) use(files []string) {
	for _, file := range files {
		u.consumed = append(u.consumed, file)
		if finder.IsKustomization(file) {
			u.consumed = append(u.consumed, filepath.Dir(file))
		}
	}
}

// inOrderOfPrecedence puts overlays before their bases, and patches before the resources that they change.
func inOrderOfPrecedence(read []string) []string {
	others := slices.DeleteFunc(slices.Clone(read), finder.IsKustomization)
	slices.Reverse(others)
	kustomizations := slices.DeleteFunc(slices.Clone(read), func(file string) bool { return !finder.IsKustomization(file) })
	return slices.Concat(kustomizations, others)
}

func (r *reader) warnOfGaps(u *unit, result kustomize.Result) {
	// A resource that does not parse is then read as any other file, which names the cause.
	u.consumed = slices.DeleteFunc(u.consumed, func(path string) bool { return slices.Contains(result.Unreadable, path) })
	if result.Failure != "" {
		u.warn("it was built only in part: %.300s", r.roots.shorten(result.Failure))
	}
	for _, remote := range result.Remote {
		u.warn("the images of the remote resource %.200q are unseen", withoutLogin(remote))
	}
	for _, plugin := range result.Plugins {
		u.warn("the plugin %.100q was not run", plugin)
	}
}

// withoutLogin also cuts off the query, which may have a token.
func withoutLogin(url string) string {
	url, _, _ = strings.Cut(url, "?")
	scheme, rest, hasScheme := strings.Cut(url, "://")
	host, _, _ := strings.Cut(rest, "/")
	if at := strings.LastIndexByte(host, '@'); hasScheme && at >= 0 {
		return scheme + "://" + rest[at+1:]
	}
	return url
}

// addOverrides adds the whole images that kustomizations set for resources that could not be seen.
func (r *reader) addOverrides(u *unit, files []string) {
	repositories := map[oci.Repo]bool{}
	isNew := func(m finder.Mention) bool {
		ref, err := oci.ParseReference(m.Text)
		known := repositories[ref.Repo]
		repositories[ref.Repo] = true
		return err == nil && !known
	}
	for _, f := range u.findings {
		for _, m := range f.mentions {
			isNew(m)
		}
	}
	for _, file := range files {
		if !finder.IsKustomization(file) {
			continue
		}
		for _, m := range r.sources.get(file).mentions {
			if m.VersionLine > 0 && !m.Inferred && isNew(m) {
				m.Line = m.VersionLine
				f := u.findingsFor(file, true)
				f.mentions = append(f.mentions, m)
			}
		}
	}
}

// readUnbuilt reads the kustomization and its resources as they are.
func (r *reader) readUnbuilt(u *unit, request kustomize.Request) {
	pending := append([]string{request.Dir}, request.Resources...)
	for len(pending) > 0 {
		path := pending[0]
		pending = pending[1:]
		if slices.Contains(u.consumed, path) {
			continue
		}
		u.consumed = append(u.consumed, path)
		if isDir(path) {
			includes, _ := kustomize.Includes(path) // If it is not YAML, that is said of the file.
			pending = slices.Concat(pending, []string{kustomize.FileIn(path)}, includes)
			continue
		}
		found, err := r.findIn(path, false, func(o finder.Object) { u.keep(o, place{file: path, line: o.Line}) })
		if err != nil {
			u.consumed = u.consumed[:len(u.consumed)-1] // It is then read as any other file, which names the cause.
		}
		// A single word is most likely a placeholder that the kustomization would have replaced.
		isWord := func(m finder.Mention) bool { return !strings.ContainsAny(m.Text, "/:") }
		found.Mentions = slices.DeleteFunc(found.Mentions, isWord)
		u.findings = append(u.findings, findings{file: path, mentions: found.Mentions, guessed: true})
	}
}

// renderCharts returns the manifests of the entries of helmCharts by folder, and the files that their values are in.
func (r *reader) renderCharts(ctx context.Context, u *unit, charts []kustomize.Chart) (map[string]string, []string) {
	rendered := map[string]string{}
	var files []string
	for _, chart := range charts {
		dir := filepath.Dir(chart.Kustomization)
		release := release{
			at:      place{file: chart.Kustomization},
			name:    "chart " + chart.Name,
			remote:  helm.Remote{Repository: chart.Repo, Name: chart.Name, Version: chart.Version},
			Release: helm.Release{Name: chart.ReleaseName, Namespace: chart.Namespace, SkipTests: chart.SkipTests},
		}
		if local := filepath.Join(chart.Home, chart.Name); helm.IsChart(local) {
			release.folder = absolute(local)
		}
		if chart.ValuesFile != "" {
			release.addValuesFile(u, r, resolve(dir, chart.ValuesFile))
		}
		inline, _ := yaml.Marshal(chart.ValuesInline) // It has just been JSON.
		release.Values = append(release.Values, inline)
		release.files = slices.Insert(release.files, 0, chart.Kustomization)
		for _, file := range chart.AdditionalValuesFiles {
			release.addValuesFile(u, r, resolve(dir, file))
		}

		manifests, outcome := r.render(ctx, u, &release)
		if outcome == chartUnseen {
			r.guessFromValues(u, &helm.Chart{}, release)
		}
		if outcome == chartRendered {
			rendered[dir] += "\n---\n" + string(manifests)
		}
		files = append(files, release.files...)
	}
	return rendered, files
}
