// Package render finds the images that a repository would deploy. It builds kustomizations,
// renders charts and follows Flux and Argo CD, and then gives the results to the finder.
//
// Only the command line uses it: the server never runs a program or reads another file for a client.
package render

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"

	"github.com/larder/larder/cmd/larder/internal/helm"
	"github.com/larder/larder/cmd/larder/internal/kustomize"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

// Stdin is the path that stands for standard input, and StdinName is what its images point at.
const (
	Stdin     = "-"
	StdinName = "stdin"
)

// maxParallel bounds the memory of builds that run side by side.
const maxParallel = 4

// Options say how paths are read.
type Options struct {
	// NoRender reads each file as it is.
	NoRender bool
	// BuildImages also reads the Dockerfiles and CI pipelines in folders.
	BuildImages bool
	// Exclude are patterns of paths to leave out.
	Exclude []string
	// Values and Set are helm's, for each chart that is rendered on its own.
	Values, Set []string
	// Fetcher gets the charts that are not in the repository. If it is nil, nothing is downloaded.
	Fetcher *helm.Fetcher
	// ChangedSince, if set, is a Git revision whose images are left out.
	ChangedSince string
	// AllWarnings gives more than one warning for a chart or a kustomization.
	AllWarnings bool
	Stdin       io.Reader
}

// Summary is what reading gave besides images and warnings.
type Summary struct {
	// Charts could not be fetched.
	Charts []preflight.Result
	// Unreadable are the files in folders that may hide images, because they could not be read.
	Unreadable []imagelist.Warning
}

// Read adds the images of files and folders to list. It fails if a path that was named cannot be read.
func Read(ctx context.Context, paths []string, options Options, list *imagelist.List) (Summary, error) {
	r := newReader(options, list.DeclaredOnly)
	defer r.kustomize.Close()
	units, err := r.read(ctx, paths)
	if err != nil {
		return Summary{}, err
	}
	var before pastImages
	if options.ChangedSince != "" {
		before, err = r.imagesAt(ctx, options.ChangedSince)
		if err != nil {
			return Summary{}, err
		}
	}
	return r.report(units, before, list), nil
}

// reader is one reading of some paths.
type reader struct {
	options      Options
	declaredOnly bool
	parallel     int

	roots roots
	// values are the user's values files.
	values    []valuesFile
	kustomize kustomize.Pool
	helm      helm.Renderer
	sources   sourceCache
}

func newReader(options Options, declaredOnly bool) *reader {
	return &reader{
		options:      options,
		declaredOnly: declaredOnly,
		parallel:     min(runtime.GOMAXPROCS(0), maxParallel),
		helm:         helm.Renderer{Fetcher: options.Fetcher},
	}
}

// read returns the units whose images would be deployed.
func (r *reader) read(ctx context.Context, paths []string) ([]*unit, error) {
	var err error
	r.values, err = readValuesFiles(r.options.Values)
	if err != nil {
		return nil, err
	}
	for _, setting := range r.options.Set {
		if !strings.Contains(setting, "=") {
			return nil, fmt.Errorf("--set %.100q must be KEY=VALUE", setting)
		}
	}
	r.roots, err = rootsOf(paths)
	found := r.discover()
	err = errors.Join(err, r.checkValuesHaveChart(found))

	units := r.readAll(ctx, found)
	for _, u := range units {
		if u.named && u.err != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", r.roots.show(u.path), u.err))
		}
	}
	return units, errors.Join(err, ctx.Err())
}

func (r *reader) hasUserValues() bool { return len(r.options.Values)+len(r.options.Set) > 0 }

func (r *reader) checkValuesHaveChart(found discovery) error {
	if r.hasUserValues() && len(found.charts) == 0 {
		return errors.New("--values and --set are for a chart to render, and there is none")
	}
	return nil
}
