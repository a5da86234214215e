package finder

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/larder/larder/internal/yamldoc"
	"github.com/larder/larder/registry/oci"
)

var (
	// destination is the name of something that is pushed, not pulled.
	destination = regexp.MustCompile(`(?i)(^|[-_.])(dest|destination|output|push|cache-(repo|to))([-_.]|$)`)
	// setting is a line such as KEY=VALUE, key: value or "key" = "value".
	setting = regexp.MustCompile(`^(?:export\s+)?["']?([\w.-]+)["']?\s*(?:=|:\s)\s*(\S+?)[,;]?$`)
	// release is a tag that no port, taint effect or label value would be.
	release = regexp.MustCompile(`[0-9]|^(latest|main|master|stable|edge|nightly|dev|devel|canary)\b`)
	// meantAsImage starts with a registry, or has a digest.
	meantAsImage = regexp.MustCompile(`^\w[\w-]*(\.[\w-]+)+(:\d+)?/|@sha256:`)
	script       = regexp.MustCompile(`\.(py|sh|bash|js|rb)$`)
	port         = regexp.MustCompile(`^[0-9]{2,5}$`)
)

// Limits on the strings that are searched for images.
const (
	maxSearchedSize   = 1 << 20
	maxStringInString = 4
)

// infer looks for images in a string that was not meant for one alone.
func (f *finder) infer(node *yaml.Node, s scope) {
	text := node.Value
	if f.options.DeclaredOnly || !strings.ContainsAny(text, ":/$") && node.Kind == yaml.ScalarNode {
		return
	}
	if len(text) > maxSearchedSize || yamldoc.IsLarge([]byte(text)) {
		if strings.Contains(text, "image") {
			f.warn(originOf(node, s), "a string is too large to be searched for images")
		}
		return
	}
	// Only in a literal block does each line of the string have a line of the file.
	first := lineOf(node, s)
	if node.Style&yaml.LiteralStyle != 0 && s.fixedLine == 0 {
		s.lineOffset = first
	} else {
		s.fixedLine = first
	}
	s.embedded = true
	if node.Kind != yaml.ScalarNode {
		text = textOf(node)
	} else if f.embeddedDocuments(text, s) {
		return
	}
	for number, line := range entries(text) {
		name := strings.TrimSuffix(strings.TrimSuffix(s.key, ".txt"), ".list")
		f.inferFromLine(line, name, originOf(&yaml.Node{Line: number}, s))
	}
}

// embeddedDocuments reads YAML or JSON inside a string, and reports whether it was that.
func (f *finder) embeddedDocuments(text string, s scope) bool {
	trimmed := strings.TrimSpace(text)
	structured := strings.Contains(trimmed, ": ") || strings.HasPrefix(trimmed, "{") || strings.HasPrefix(trimmed, "[")
	if !structured || strings.HasPrefix(trimmed, "{{") || s.inStrings == maxStringInString {
		return false
	}
	roots, err := yamldoc.All([]byte(text))
	if err != nil || slices.ContainsFunc(roots, func(root *yaml.Node) bool { return root.Kind == yaml.ScalarNode }) {
		return false
	}
	s.inStrings++
	for _, root := range roots {
		f.document(root, s)
	}
	return true
}

func (f *finder) inferFromLine(line, name string, at Origin) {
	if imageKey.MatchString(name) && templateAction.MatchString(line) {
		f.add(line, at)
		return
	}
	words := slices.Collect(wordsOf(line))
	parts := setting.FindStringSubmatch(line)
	if parts != nil && len(words) <= 3 && !strings.Contains(parts[2], ",") {
		words = []string{parts[1] + "=" + parts[2]}
	}
	// In a sentence or a script, only a value that is named as an image counts.
	isList := !slices.ContainsFunc(words, func(w string) bool { return !strings.ContainsAny(w, "=/:") && !isFlag(w) })
	for i, word := range words {
		own := ""
		if cut := strings.LastIndexByte(word, '='); cut >= 0 {
			own, word = word[:cut], word[cut+1:]
		} else if i > 0 && isFlag(words[i-1]) {
			own = words[i-1]
		}
		named := namesImages(own) || isList && namesImages(name)
		_, malformed := oci.ParseReference(Tidy(word))
		switch {
		case !named && !isList || destination.MatchString(own) || destination.MatchString(name):
		case script.MatchString(name) && !versioned(Tidy(word)): // A script may add the tag later.
		case plausible(Tidy(word), named):
			f.add(word, at)
		case named && malformed != nil && meantAsImage.MatchString(Tidy(word)):
			f.warn(at, "%v", malformed)
		}
	}
}

// plausible reports whether text should be taken for an image. Less is asked of
// a value whose name says that it is one.
func plausible(text string, named bool) bool {
	if Unexpanded(text) {
		return named
	}
	ref, err := oci.ParseReference(text)
	if err != nil {
		return false
	}
	lastPart := ref.Repo.Name[strings.LastIndexByte(ref.Repo.Name, '/')+1:]
	if !strings.ContainsAny(lastPart, "abcdefghijklmnopqrstuvwxyz") {
		return false
	}
	first, _, nested := strings.Cut(text, "/")
	tagged := strings.HasSuffix(text, ":"+ref.Tag)
	switch {
	case ref.Digest != "":
		return true
	case !nested: // redis:7 is an image, and registry.example:5000 is not.
		return named && tagged && !oci.LooksLikeHost(strings.TrimSuffix(first, ":"+ref.Tag))
	case named:
		return !pictureFile.MatchString(text)
	case !tagged || !release.MatchString(ref.Tag) || strings.HasSuffix(first, "kubernetes.io"):
		return false
	}
	return oci.LooksLikeHost(first) || !port.MatchString(ref.Tag) // Not NAMESPACE/SERVICE:PORT.
}
