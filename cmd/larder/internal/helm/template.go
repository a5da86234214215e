package helm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/larder/larder/internal/finder"
)

const templateTimeout = time.Minute

// ErrFailed is the error where helm has run, and refused the chart or its values.
var ErrFailed = errors.New("helm failed")

// Release is what a chart is rendered with.
type Release struct {
	Name, Namespace string
	// Values are the texts of values files. Later ones win, and Set and SetString win over all.
	Values         [][]byte
	Set, SetString []string
	SkipTests      bool
}

// Renderer runs helm template.
type Renderer struct {
	// Fetcher gets the dependencies that a chart's folder lacks. If it is nil, nothing is downloaded.
	Fetcher *Fetcher

	probe       sync.Once
	skipsSchema bool
}

// Render returns the manifests of a release.
func (r *Renderer) Render(ctx context.Context, chart *Chart, release Release) ([]byte, error) {
	if _, err := exec.LookPath("helm"); err != nil {
		return nil, errors.New("helm is not on the PATH")
	}
	scratch, err := os.MkdirTemp("", "larder-helm-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch) //nolint:errcheck // It is only a temporary folder.
	path, err := r.withDependencies(ctx, chart, scratch, 0)
	if err != nil {
		return nil, err
	}
	args, err := r.arguments(ctx, release, scratch)
	if err != nil {
		return nil, err
	}
	return run(ctx, append(args, "--", cmp.Or(release.Name, "release-name"), path)...)
}

func (r *Renderer) arguments(ctx context.Context, release Release, scratch string) ([]string, error) {
	args := []string{"template", "--namespace=" + cmp.Or(release.Namespace, "default")}
	// A schema may refer to a URL, which helm would download.
	const skipSchema = "--skip-schema-validation"
	r.probe.Do(func() {
		help, _ := run(ctx, "template", "--help") // If this fails, so does the rendering.
		r.skipsSchema = bytes.Contains(help, []byte(skipSchema))
	})
	if r.skipsSchema {
		args = append(args, skipSchema)
	}
	if release.SkipTests {
		args = append(args, "--skip-tests")
	}
	for i, values := range release.Values {
		path := filepath.Join(scratch, fmt.Sprintf("values-%d.yaml", i+1))
		if err := os.WriteFile(path, values, 0o600); err != nil {
			return nil, err
		}
		args = append(args, "--values="+path)
	}
	for _, setting := range release.Set {
		args = append(args, "--set="+setting)
	}
	for _, setting := range release.SetString {
		args = append(args, "--set-string="+setting)
	}
	return args, nil
}

func run(ctx context.Context, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, templateTimeout)
	defer cancel()
	helm := exec.CommandContext(ctx, "helm", args...)
	var complaints bytes.Buffer
	helm.Stderr = &complaints
	helm.WaitDelay = time.Second
	stdout, err := helm.StdoutPipe()
	if err == nil {
		err = helm.Start()
	}
	if err != nil {
		return nil, err
	}
	manifests, _ := io.ReadAll(io.LimitReader(stdout, finder.MaxSize+1)) // Wait says why it ended early.
	if len(manifests) > finder.MaxSize {
		cancel()
	}
	err = helm.Wait()
	switch {
	case len(manifests) > finder.MaxSize:
		return nil, fmt.Errorf("helm's output: %w", finder.ErrTooLarge)
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("helm takes longer than the limit of %v", templateTimeout)
	case err != nil:
		return nil, fmt.Errorf("%w: %.300s", ErrFailed, cmp.Or(causeIn(complaints.String()), err.Error()))
	}
	return manifests, nil
}

// causeIn picks the error from among helm's warnings and advice.
func causeIn(complaints string) string {
	if _, cause, found := strings.Cut(complaints, "Error: "); found {
		complaints = cause
	}
	complaints, _, _ = strings.Cut(complaints, "Use --debug flag")
	return strings.Join(strings.Fields(complaints), " ")
}
