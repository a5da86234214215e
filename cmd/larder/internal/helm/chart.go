// Package helm renders charts with the user's helm program, and fetches them from their repositories.
package helm

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/larder/larder/internal/finder"
	"github.com/larder/larder/internal/yamldoc"
)

// The files of a chart.
const (
	ChartFile  = "Chart.yaml"
	ValuesFile = "values.yaml"
	// requirementsFile has the dependencies of a chart of the first API version.
	requirementsFile = "requirements.yaml"
)

// maxUnpackedSize is helm's own limit on an archive.
const maxUnpackedSize = 100 << 20

// Chart is a folder or an archive.
type Chart struct {
	Path string `yaml:"-"`
	// Defaults is the text of its values.
	Defaults []byte `yaml:"-"`

	Name         string       `yaml:"name"`
	AppVersion   string       `yaml:"appVersion"`
	Type         string       `yaml:"type"`
	Dependencies []Dependency `yaml:"dependencies"`
}

// Dependency is a chart that another one needs.
type Dependency struct {
	Name       string `yaml:"name"`
	Alias      string `yaml:"alias"`
	Version    string `yaml:"version"`
	Repository string `yaml:"repository"`
}

// IsChart reports whether dir is the folder of a chart.
func IsChart(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, ChartFile))
	return err == nil && info.Mode().IsRegular()
}

// IsLibrary reports whether the chart only has templates for others.
func (c *Chart) IsLibrary() bool { return c.Type == "library" }

// IsArchive reports whether the chart is packed, which it is together with its dependencies.
func (c *Chart) IsArchive() bool { return !IsChart(c.Path) }

// Load reads what Larder needs to know of a chart.
func Load(path string) (*Chart, error) {
	c := &Chart{Path: path}
	if c.IsArchive() {
		return c, c.loadArchive()
	}
	for _, name := range []string{ChartFile, requirementsFile, ValuesFile} {
		content, err := finder.ReadFromFolder(filepath.Join(path, name))
		if err == nil {
			err = c.loadFile(name, content)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return c, fmt.Errorf("%s: %w", name, err)
		}
	}
	return c, nil
}

func (c *Chart) loadFile(name string, content []byte) error {
	if name == ValuesFile {
		c.Defaults = content
		return nil
	}
	roots, err := yamldoc.All(content)
	if err != nil || len(roots) == 0 {
		return err
	}
	return roots[0].Load(c)
}

func (c *Chart) loadArchive() error {
	file, err := os.Open(c.Path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // Only read.
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		return fmt.Errorf("it is not the archive of a chart: %w", err)
	}
	archive := tar.NewReader(io.LimitReader(unpacked, maxUnpackedSize))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("it is not the archive of a chart: %w", err)
		}
		_, name, _ := strings.Cut(header.Name, "/")
		if name != ChartFile && name != ValuesFile {
			continue
		}
		content, err := finder.ReadText(archive)
		if err == nil {
			err = c.loadFile(name, content)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
}

// Folder returns where a dependency on a file:// path is, or "".
func (d Dependency) Folder(of *Chart) string {
	path, isLocal := strings.CutPrefix(d.Repository, "file://")
	if !isLocal {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(of.Path, path)
	}
	path, _ = filepath.EvalSymlinks(path) // It is "" if there is none.
	return path
}
