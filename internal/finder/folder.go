package finder

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	structuredExtensions = []string{".yaml", ".yml", ".json"}
	plainExtensions      = []string{".txt", ".list", ""}
)

func extensionOf(name string) string { return strings.ToLower(filepath.Ext(name)) }

// IsStructured reports whether a file's name says that it is YAML or JSON.
func IsStructured(name string) bool { return slices.Contains(structuredExtensions, extensionOf(name)) }

// IsKustomization reports whether a file has a name that kustomize looks for.
func IsKustomization(name string) bool {
	return slices.Contains([]string{"kustomization.yaml", "kustomization.yml", "Kustomization"}, filepath.Base(name))
}

// MayDeclare reports whether a file in a folder has a name that allows it to declare images.
func MayDeclare(name string) bool {
	return IsStructured(name) || slices.Contains(plainExtensions, extensionOf(name))
}

// ReadFromFolder reads a file that nobody asked for by name. A socket or a program has no text, and is no error.
func ReadFromFolder(path string) ([]byte, error) {
	mayBeProgram := extensionOf(path) == ""
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || mayBeProgram && info.Size() > MaxSize {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // Only read.
	content, err := ReadText(file)
	if mayBeProgram {
		return content, nil
	}
	return content, err
}

// readFromFolder reads only what is likely to declare images.
func (f *finder) readFromFolder(content []byte) error {
	name := f.options.Name
	sample := sampleOf(content)
	s := shapeOf(content)
	namedForImages := strings.Contains(strings.ToLower(filepath.Base(name)), "image")
	switch {
	case HasDockerfileName(name) && isDockerfile(name, sample):
		if f.options.BuildImages {
			return f.dockerfile(content)
		}
	case isTableOfImages(name, sample):
		return f.read(content)
	case IsSheet(name):
	case IsStructured(name) && !s.isList(name):
		err := f.read(content)
		if err != nil && !imageWord.Match(content) {
			f.found = Findings{Warnings: []Warning{{Message: "left out: " + err.Error()}}}
			return nil
		}
		return err
	case s.references > 0 && 2*s.references >= s.lines(),
		s.plain > 0 && s.structured == 0 && namedForImages && !IsStructured(name):
		return f.read(content)
	case extensionOf(name) != "" && (s.references > 0 || s.words > 1 && 2*s.words > s.lines()):
		f.warn(Origin{}, "left out: it does not look like a list of images; name the file to read it anyway")
	}
	return nil
}

// isTableOfImages asks for more than a heading, since a sheet of products may have a column of pictures.
func isTableOfImages(name, sample string) bool {
	l, isTable := layoutOf(name, sample)
	if !isTable {
		return false
	}
	var trial finder
	_ = trial.table(sample, l) // A sample is within every limit.
	return slices.ContainsFunc(trial.found.Mentions, func(m Mention) bool { return versioned(m.Text) })
}

var imageWord = regexp.MustCompile(`[Ii]mage|IMAGE`)
