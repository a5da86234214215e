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
		if textOf(tag) != "" && f.err == nil {
			f.add(withRegistry(name, m, s.registries)+":"+textOf(tag), originOf(tag, s))
		}
	}
	return true
}

// underImages reads one field of a mapping under a key such as images. That mapping is either
// an entry of a list, whose fields describe one image, or a map from any name to an image.
func (f *finder) underImages(x field, entry fields, s scope) {
	if describesImage(x, entry, s.isItem) {
		return
	}
	text := textOf(x.value)
	// In a map every field may hold an image, and in an entry only some.
	mayHoldImage := !s.isItem || referenceField.MatchString(x.key)
	inner := s
	inner.key = x.key
	inner.isItem = false
	switch {
	case s.isItem && x.key == "name" && text != "":
		f.entryName(x.value, entry, s)
		return
	case namesImages(x.key) || !mayHoldImage: // The general rules apply.
	case qualified(text):
		inner.key = "image"
	case text == "":
		inner.key = x.key + "-image"
	}
	f.walk(x.value, inner)
}

// describesImage reports whether a field only says something about an image that is named elsewhere.
func describesImage(x field, entry fields, isEntry bool) bool {
	text := textOf(x.value)
	isAttribute := attributeField.MatchString(x.key) && (isEntry || !versioned(text))
	isLabel := x.key == "name" && entry.has("image")
	repeatsTags := x.key == "repoDigests" && len(itemsOf(entry.node("repoTags"))) > 0
	isOtherValue := platform.MatchString(text) || isID(text)
	return isAttribute || isLabel || repeatsTags || isOtherValue || destination.MatchString(x.key)
}

// entryName adds the name of an entry, unless it is only a label.
func (f *finder) entryName(name *yaml.Node, entry fields, s scope) {
	text := textOf(name)
	isLabel := entry.has(labellingFields...) && !versioned(text)
	// In a kustomization, a name only selects the images to change.
	if !isLabel && !s.inKustomization && (!strings.Contains(text, " ") || len(entry) == 1) {
		s.key = "image"
		f.walk(name, s)
	}
}

// isID tells a runtime's image ID, which would pass for the image sha256 with a long tag.
func isID(text string) bool { return strings.HasPrefix(text, "sha256:") }
