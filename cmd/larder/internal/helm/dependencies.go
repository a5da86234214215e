package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/larder/larder/internal/finder"
)

// maxDependencyDepth ends a chain of charts that depend on each other.
const maxDependencyDepth = 8

// withDependencies returns the path of a chart that has all its dependencies. Where some are
// missing, that is a folder of links inside scratch, since the user's own files are never changed.
func (r *Renderer) withDependencies(ctx context.Context, chart *Chart, scratch string, depth int) (string, error) {
	missing := chart.missingDependencies()
	if len(missing) == 0 {
		return chart.Path, nil
	}
	if depth == maxDependencyDepth {
		return "", errors.New("its dependencies depend on each other")
	}
	staged, err := stage(chart, scratch)
	if err != nil {
		return "", err
	}
	for i, dependency := range missing {
		path, err := r.find(ctx, chart, dependency)
		if err != nil {
			return "", err
		}
		found, err := Load(path)
		if err != nil {
			return "", fmt.Errorf("its dependency %q: %w", dependency.Name, err)
		}
		path, err = r.withDependencies(ctx, found, scratch, depth+1)
		if err != nil {
			return "", err
		}
		name := fmt.Sprint("dependency-", i)
		if found.IsArchive() {
			name += ".tgz"
		}
		if err := os.Symlink(path, filepath.Join(staged, "charts", name)); err != nil {
			return "", err
		}
	}
	return staged, nil
}

func (r *Renderer) find(ctx context.Context, chart *Chart, dependency Dependency) (string, error) {
	remote := Remote{Repository: dependency.Repository, Name: dependency.Name, Version: dependency.Version}
	switch folder := dependency.Folder(chart); {
	case folder != "":
		return folder, nil
	case !remote.IsFetchable():
		return "", fmt.Errorf("its dependency %q is missing", dependency.Name)
	case r.Fetcher == nil:
		return "", fmt.Errorf("its dependency %q is missing (--fetch-charts gets it)", dependency.Name)
	}
	remote.Version = chart.lockedVersion(dependency)
	return r.Fetcher.Fetch(ctx, remote)
}

// lockedVersion is the version that helm dependency build would take, where the chart has a lock file.
func (c *Chart) lockedVersion(dependency Dependency) string {
	allowed, err := semver.NewConstraint(cmp.Or(dependency.Version, "*"))
	if err != nil {
		return dependency.Version
	}
	for _, name := range []string{"Chart.lock", "requirements.lock"} {
		var lock Chart
		content, _ := finder.ReadFromFolder(filepath.Join(c.Path, name)) // There may be none.
		_ = lock.loadFile(name, content)                                 // One that is damaged locks nothing.
		for _, locked := range lock.Dependencies {
			version, err := semver.NewVersion(locked.Version)
			if locked.Name == dependency.Name && err == nil && allowed.Check(version) {
				return locked.Version
			}
		}
	}
	return dependency.Version
}

// missingDependencies lists those that are not in the chart's charts folder, each chart once.
func (c *Chart) missingDependencies() (missing []Dependency) {
	if c.IsArchive() || len(c.Dependencies) == 0 {
		return nil
	}
	var present []string
	entries, _ := os.ReadDir(filepath.Join(c.Path, "charts")) // There may be none.
	for _, entry := range entries {
		path := filepath.Join(c.Path, "charts", entry.Name())
		if IsChart(path) || strings.HasSuffix(path, ".tgz") {
			subchart, _ := Load(path) // If it is damaged, it counts as missing.
			present = append(present, subchart.Name)
		}
	}
	for _, dependency := range c.Dependencies {
		isListed := func(other Dependency) bool {
			return other.Name == dependency.Name && other.Version == dependency.Version
		}
		if !slices.Contains(present, dependency.Name) && !slices.ContainsFunc(missing, isListed) {
			missing = append(missing, dependency)
		}
	}
	return missing
}

// stage makes a folder of links to a chart's files, with a charts folder that can be added to.
func stage(chart *Chart, scratch string) (string, error) {
	staged, err := os.MkdirTemp(scratch, "chart-")
	if err != nil {
		return "", err
	}
	if err := os.Mkdir(filepath.Join(staged, "charts"), 0o700); err != nil {
		return "", err
	}
	for _, folder := range []string{".", "charts"} {
		entries, _ := os.ReadDir(filepath.Join(chart.Path, folder)) // There may be no charts folder.
		for _, entry := range entries {
			name := filepath.Join(folder, entry.Name())
			if name == "charts" {
				continue
			}
			if err := os.Symlink(filepath.Join(chart.Path, name), filepath.Join(staged, name)); err != nil {
				return "", err
			}
		}
	}
	return staged, nil
}
