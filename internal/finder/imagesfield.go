package finder

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

var (
	// referenceField is a field of an entry that holds the image itself.
	referenceField = regexp.MustCompile(`(?i)^(name|ref|src|source|from|upstream|url|uri|repoTags|repoDigests|names)$`)
	// attributeField describes an image, or says where it is built or sent.
	attributeField = regexp.MustCompile(`(?i)registry$|^(platforms?|arch|architectures?|os|id|digest|path|dir|context|` +
		`dockerfile|owner|team|prefix|namespace|project|to|dst|dest|destination|target|rewrite)$`)
	platform = regexp.MustCompile(`^(linux|windows|darwin|freebsd|wasi|wasip1|unknown)/\w+(/v\d+)?$`)
)

// labellingFields make an entry's name a mere label: of another field's image, of a build, a disk or a picture.
var labellingFields = []string{
	"image", "ref", "src", "source", "from", "upstream", "url", "uri",
	"build", "context", "dockerfile", "path", "file", "format", "checksum", "id",
}

// entryWithTags adds an entry such as {name: nginx, tags: [1.26, 1.27]}, and reports whether m was one.
func (f *finder) entryWithTags(m fields, s scope) bool {
	name := m.text("name", "image", "repository")
	tags := f.items(m.node("tags", "versions"), s)
	if !s.isItem || name == "" || len(tags) == 0 || m.has("build", "context", "dockerfile") {
		return false
	}
	for _, tag := range tags {
		if textOf(tag) != "" {
			f.add(withRegistry(name, m, s.registries)+":"+textOf(tag), originOf(tag, s))
		}
	}
	return true
}

// underImages reads one field of a mapping under a key such as images. That mapping is either
// an entry of a list, whose fields describe one image, or a map from any name to an image.
func (f *finder) underImages(x field, entry fields, s scope) {
	text := textOf(x.value)
	inner := s
	inner.key = x.key
	inner.isItem = false
	switch {
	case attributeField.MatchString(x.key) && !versioned(text), platform.MatchString(text), isID(text):
	case destination.MatchString(x.key) || s.isItem && attributeField.MatchString(x.key):
	case namesImages(x.key):
		f.walk(x.value, inner)
	case s.isItem && x.key == "name" && text != "":
		f.entryName(x.value, entry, s)
	case x.key == "repoDigests" && len(itemsOf(entry.node("repoTags"))) > 0: // They are the same image.
	case s.isItem && !referenceField.MatchString(x.key):
		f.walk(x.value, inner)
	case x.key == "name" && entry.has("image"):
	case qualified(text):
		inner.key = "image"
		f.walk(x.value, inner)
	case text == "":
		inner.key = x.key + "-image"
		f.walk(x.value, inner)
	default:
		f.walk(x.value, inner)
	}
}

// entryName adds the name of an entry, unless it is only a label.
func (f *finder) entryName(name *yaml.Node, entry fields, s scope) {
	text := textOf(name)
	isLabel := entry.has(labellingFields...) && !versioned(text) || entry.has("image")
	// In a kustomization, a name only selects the images to change.
	if !isLabel && !s.inKustomization && (!strings.Contains(text, " ") || len(entry) == 1) {
		s.key = "image"
		f.walk(name, s)
	}
}

// isID tells a runtime's image ID, which would pass for the image sha256 with a long tag.
func isID(text string) bool { return strings.HasPrefix(text, "sha256:") }
