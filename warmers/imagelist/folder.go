package imagelist

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/larder/larder/internal/finder"
)

// ReadPath adds the images of a file, or of the files under a folder.
func (l *List) ReadPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // Only read.
	if info, err := file.Stat(); err != nil || !info.IsDir() {
		return l.Read(path, file)
	}
	return l.readFolder(path)
}

// readFolder goes on past files that cannot be read, to name them all.
func (l *List) readFolder(root string) error {
	paths, err := Files(root)
	for _, path := range paths {
		if readErr := l.readFound(path); readErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", path, readErr))
		}
	}
	return err
}

// Files lists the files under a folder whose names allow them to declare images.
// It passes over hidden ones, such as a ConfigMap volume's own folders, and the templates of Helm charts.
func Files(root string) (paths []string, err error) {
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		hidden := name != "." && strings.HasPrefix(filepath.Base(name), ".")
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", root, err)
		case entry.IsDir() && (hidden || isChartTemplates(filepath.Join(root, name))):
			return fs.SkipDir
		case !hidden && !entry.IsDir() && finder.MayDeclare(name):
			paths = append(paths, filepath.Join(root, name))
		}
		return nil
	})
	return paths, err
}

func isChartTemplates(dir string) bool {
	if filepath.Base(dir) != "templates" {
		return false
	}
	_, err := os.Stat(filepath.Join(filepath.Dir(dir), "Chart.yaml"))
	return err == nil
}

// readFound reads a file that nobody asked for by name, and that may be anything.
func (l *List) readFound(path string) error {
	content, err := finder.ReadFromFolder(path)
	if err != nil {
		return err
	}
	return l.find(content, finder.Options{Name: path, InFolder: true})
}
