package imagelist

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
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
		readErr := l.readFound(path)
		if errors.Is(readErr, errTemplate) {
			l.warn(Place{File: path}, "left out: %v", errTemplate)
		} else if readErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", path, readErr))
		}
	}
	return err
}

var (
	structuredExtensions = []string{".yaml", ".yml", ".json"}
	plainExtensions      = []string{".txt", ".list", ""}
)

// Files lists the files under a folder whose names allow them to declare images.
// It passes over hidden ones, such as a ConfigMap volume's own folders.
func Files(root string) (paths []string, err error) {
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		extension := strings.ToLower(filepath.Ext(name))
		hidden := name != "." && strings.HasPrefix(filepath.Base(name), ".")
		readable := slices.Contains(structuredExtensions, extension) || slices.Contains(plainExtensions, extension)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", root, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir() && readable:
			paths = append(paths, filepath.Join(root, name))
		}
		return nil
	})
	return paths, err
}

// readFound reads a file that nobody asked for by name, and that may be anything.
func (l *List) readFound(name string) error {
	extension := strings.ToLower(filepath.Ext(name))
	certain := slices.Contains(structuredExtensions, extension)
	info, err := os.Stat(name)
	if err != nil || !info.Mode().IsRegular() || extension == "" && info.Size() > MaxSize {
		return err
	}
	raw, err := os.Open(name)
	if err != nil {
		return err
	}
	content, err := readText(raw)
	_ = raw.Close()
	if err != nil && extension != "" {
		return err
	}

	s := shapeOf(content)
	switch {
	case certain && s.structured+s.references > 0:
		err := l.read(name, content, true)
		if err != nil && !bytes.Contains(bytes.ToLower(content), []byte("image")) {
			l.warn(Place{File: name}, "left out: %v", err)
			return nil
		}
		return err
	case s.references > 0 && 2*s.references >= s.plain+s.structured,
		s.plain > 0 && s.structured == 0 && strings.Contains(strings.ToLower(filepath.Base(name)), "image"):
		return l.read(name, content, false)
	case extension != "" && s.plain > 0:
		l.warn(Place{File: name}, "left out: it does not look like a list of images; name the file to read it anyway")
	}
	return nil
}
