package render

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/larder/larder/cmd/larder/internal/helm"
	"github.com/larder/larder/internal/finder"
)

// readFile reads a file that no chart or kustomization uses.
func (r *reader) readFile(file looseFile, named bool) *unit {
	u := &unit{path: file.path, named: named, home: place{file: file.path}, sourceFiles: []string{file.path}}
	if file.err != nil {
		u.err = withoutPath(file.err)
		return u
	}
	found, err := r.findIn(file.path, named, func(o finder.Object) {
		u.keep(o, place{file: file.path, line: o.Line})
	})
	switch {
	case err != nil:
		u.objects, u.warnings = nil, nil
		u.err = err
	case file.owner != "" && found.Format == finder.Manifests:
		r.leaveOutUnused(u, file.owner, found)
	case found.Format == finder.Compose && !r.options.NoRender:
		r.readCompose(u, found)
	default:
		u.group = file.owner
		u.findings = append(u.findings, findings{file: file.path, mentions: found.Mentions, warnings: found.Warnings})
	}
	if r.options.NoRender {
		u.objects = nil
	}
	return u
}

func (r *reader) findIn(path string, named bool, visit func(finder.Object)) (finder.Findings, error) {
	content, err := r.contentOf(path, named)
	if err != nil {
		return finder.Findings{}, withoutPath(err)
	}
	return finder.Find(content, finder.Options{
		Name:         path,
		InFolder:     !named,
		DeclaredOnly: r.declaredOnly,
		BuildImages:  r.options.BuildImages,
		VisitObject:  visit,
	})
}

// withoutPath is for an error that is shown after the file's name, as the user spells it.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

func (r *reader) contentOf(path string, named bool) ([]byte, error) {
	switch {
	case path == Stdin:
		return finder.ReadText(r.options.Stdin)
	case !named:
		return finder.ReadFromFolder(path)
	}
	return readText(path)
}

// readText reads a file that was named, which may be a pipe.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // Only read.
	return finder.ReadText(file)
}

// leaveOutUnused is for a manifest in a chart or beside a kustomization that neither of them uses.
func (r *reader) leaveOutUnused(u *unit, owner string, found finder.Findings) {
	hides := len(found.Mentions) > 0 || slices.ContainsFunc(u.objects, (*object).deploys)
	u.group = owner
	u.objects = nil
	switch {
	case hides && helm.IsChart(owner):
		u.warn("left out: its chart does not use it; name the file, or give it with --values")
	case hides:
		u.warn("left out: no kustomization uses it; name the file to read it anyway")
	}
}
