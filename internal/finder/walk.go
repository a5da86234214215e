package finder

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

var (
	// notPulled are the keys of prose, schemas, records of the past, destinations and rules about images.
	notPulled = regexp.MustCompile(`(?i)^(description|help|_?examples?|icon|openAPIV3Schema|managedFields|` +
		`labels|matchLabels|storageConfig|rbd|(any)?pattern|target(Catalog|Name|Tag)|` +
		`(block|exclu|ignor|deny|denied|allow|skip|verify).*images)$`)
	// imageKey and imagesKey match image, payloadImage, RELATED_IMAGE_DB, --engine-image, relatedImages and the like.
	imageKey     = regexp.MustCompile(`(?i)(image|(^|[-_.])img)([-_]?(name|ref|reference|url|spec))?$|^related_image_`)
	imagesKey    = regexp.MustCompile(`(?i)images$|image[-_]?list$`)
	containerKey = regexp.MustCompile(`(?i)containers?$`)
)

// istioPlaceholder is what Istio's gateways have for an image, until its injector replaces it.
const istioPlaceholder = "auto"

// objectKeys tell an object from a reference to one.
var objectKeys = []string{"metadata", "spec", "data", "stringData", "items", "images", "mirror", "resources", "build"}

var builtInGroups = []string{"v1", "apps", "batch", "extensions"}

func namesImages(key string) bool { return imageKey.MatchString(key) || imagesKey.MatchString(key) }

func (f *finder) document(root *yaml.Node, s scope) {
	m := f.fields(root, s)
	switch {
	case root.Kind == yaml.SequenceNode && !s.embedded:
		if slices.ContainsFunc(root.Content, f.isListEntry) {
			s.key = "images"
		} else {
			f.setFormat(Manifests, s)
		}
		f.walk(root, s)
	case root.Kind == yaml.ScalarNode && !s.embedded:
		if f.isListEntry(root) {
			f.add(root.Value, originOf(root, s))
		}
	case m.has("kind"):
		f.setFormat(Manifests, s)
		f.walk(root, s)
	case f.isSkopeoSync(m, s):
		f.skopeoSync(m, s)
	case !s.embedded && f.hasPatterns(m, s):
		f.patterns(m, s)
		f.mapping(m.without("patterns"), s)
	case f.isCompose(m, s):
		f.compose(m, s)
	case !s.embedded && f.isGitHubActions(m, s):
		f.gitHubActions(m, s)
	case !s.embedded && f.isGitLabCI(m, s):
		f.gitLabCI(m, s)
	default:
		f.setFormat(Manifests, s)
		s.registries.tag = f.options.DefaultTag
		s.inKustomization = itemsOf(m.node("resources", "bases")) != nil || IsKustomization(f.options.Name)
		f.walk(root, s)
	}
}

// isListEntry reports whether a string that stands alone is meant as an image.
// In a file that nobody asked for by name, a word or a path is not.
func (f *finder) isListEntry(node *yaml.Node) bool {
	text := textOf(node)
	return text != "" && (!f.options.InFolder || versioned(Tidy(text)))
}

func (f *finder) walk(node *yaml.Node, s scope) {
	node = f.enter(node, &s)
	if node == nil {
		return
	}
	switch {
	case textOf(node) != "":
		f.scalar(node, s)
	case node.Kind == yaml.SequenceNode:
		f.sequence(node, s)
	case node.Kind == yaml.MappingNode:
		s.depth-- // fields enters it again.
		m := f.fields(node, s)
		s.depth++
		s.node = node
		f.mapping(m, s)
	}
}

func (f *finder) sequence(node *yaml.Node, s scope) {
	var flag string
	for _, item := range node.Content {
		inner, text := s, textOf(item)
		inner.isItem = true
		switch {
		case text != "" && imagesKey.MatchString(s.key) && !s.embedded && !isURL(text):
			// kustomize's and Argo CD's overrides are written OLD=NEW.
			if f.enter(item, &inner) != nil && !strings.Contains(text, "*") {
				f.add(text[strings.LastIndexByte(text, '=')+1:], originOf(item, s))
			}
		case text != "" && flag != "":
			item = f.enter(item, &inner)
			if item != nil {
				inner.key = flag
				f.infer(item, inner)
			}
		default:
			f.walk(item, inner)
		}
		flag = ""
		if isFlag(text) {
			flag = text
		}
	}
}

func (f *finder) mapping(m fields, s scope) {
	if m.has("kind") && m.has("apiVersion") && m.has(objectKeys...) {
		m, s = f.object(m, s)
	}
	if m.has("global") {
		s.registries = f.helmRegistries(m, s)
	}
	image := m.node("image")
	if s.container && image != nil && resolved(image).Kind != yaml.SequenceNode && f.fields(image, s) == nil {
		f.declare(image, m.text("imagePullPolicy"), s)
		m = m.without("image")
	}
	underImages := imagesKey.MatchString(s.key)
	if underImages && f.entryWithTags(m, s) {
		return
	}
	all := m
	m = f.pairedFields(f.imageInParts(m, s), s)
	name := m.text("name", "key", "path") // What a value beside it is called, or where a patch puts it.
	for _, x := range m {
		inner := s
		inner.key = x.key
		inner.isItem = false
		inner.inKustomization = s.inKustomization || x.key == "kustomize"
		inner.container = containerKey.MatchString(x.key)
		switch {
		case notPulled.MatchString(x.key):
		case x.key == "annotations":
			f.annotations(x.value, inner)
		case x.key == "env" || x.key == "environment":
			inner.embedded = true // Whatever a variable is called, its value is only a guess.
			f.walk(x.value, inner)
		case (x.key == "value" || x.key == "default") && name != "":
			inner.key = name
			inner.embedded = true
			f.walk(x.value, inner)
		case underImages:
			f.underImages(x, all, s)
		default:
			f.walk(x.value, inner)
		}
	}
}

// object starts a Kubernetes object, and returns the fields that may name what is pulled.
func (f *finder) object(m fields, s scope) (fields, scope) {
	kind := m.text("kind")
	metadata := f.fields(m.node("metadata"), s)
	group, _, _ := strings.Cut(m.text("apiVersion"), "/")
	s.object = strings.Join(slices.DeleteFunc(
		[]string{kind, metadata.text("namespace"), cmp.Or(metadata.text("name"), metadata.text("generateName"))},
		func(part string) bool { return part == "" }), "/")
	s.builtIn = slices.Contains(builtInGroups, group)
	s.inKustomization = kind == "Kustomization" || kind == "Component"
	s.key = ""
	s.container = false
	if f.options.VisitObject != nil && !s.embedded {
		f.options.VisitObject(Object{
			Origin: originOf(s.node, s), Node: s.node,
			Group: group, Kind: kind, Namespace: metadata.text("namespace"), Name: metadata.text("name"),
		})
	}

	// Skaffold names what it builds, and Flux's image automation the repositories that it scans.
	if group == "skaffold" || group == "image.toolkit.fluxcd.io" {
		return nil, s
	}
	switch kind {
	case "CustomResourceDefinition", "Secret", "Event":
		return nil, s
	case "ConfigMap":
		s.embedded = true
	case "ImageSetConfiguration":
		f.imageSet(m, s)
	case "WarmList":
		f.patterns(f.fields(m.node("spec"), s), s)
	}
	return m.without("status", "binaryData"), s
}

// annotations are mostly records and examples. Only one that is named for an image counts.
func (f *finder) annotations(node *yaml.Node, s scope) {
	s.embedded = true
	for _, x := range f.fields(node, s) {
		s.key = x.key
		if imageKey.MatchString(x.key) {
			f.walk(x.value, s)
		}
	}
}

// declare adds the image of a container or volume, which is certainly meant as one.
func (f *finder) declare(node *yaml.Node, pullPolicy string, s scope) {
	at := originOf(node, s)
	at.NeverPulled = s.builtIn && pullPolicy == "Never"
	text := textOf(node)
	raw := resolved(node).Value
	switch {
	case text == istioPlaceholder:
	case text == "":
		f.warn(at, "a container's image is empty")
	case s.builtIn && !at.Inferred && !Unexpanded(text) && raw != Tidy(raw):
		// What a list forgives, the kubelet does not.
		f.record(Mention{
			Origin:  at,
			Text:    fmt.Sprintf("%.300q", raw),
			Invalid: fmt.Sprintf("a container's image cannot have spaces, quotes or docker:// around it: %.300q", raw),
		})
	default:
		f.add(text, at)
	}
}

func (f *finder) scalar(node *yaml.Node, s scope) {
	text := textOf(node)
	tag := node.ShortTag()
	onlyAGuess := s.embedded && (s.key != "image" || !qualified(Tidy(text)))
	switch {
	case tag == "!!bool" || tag == "!!int" || tag == "!!float":
	case onlyAGuess, !imageKey.MatchString(s.key), strings.Contains(text, "\n"):
		f.infer(node, s)
	case isURL(text) || isFileName(text) || isID(text) || platform.MatchString(text) || strings.Contains(text, "*"):
	// Under a key such as osImage, a word or a phrase is not meant as a reference.
	case s.key == "image" && s.registries.hub != "" && !strings.ContainsAny(text, "/:"):
		f.add(s.registries.hub+"/"+text+":"+s.registries.tag, originOf(node, s))
	// In a file that may be any tool's settings, it may be the name of a machine's image.
	case s.key == "image" && f.options.InFolder && s.object == "" && !strings.ContainsAny(text, "/:") && !Unexpanded(text):
		f.warn(originOf(node, s), "%.200q was left out, because it may not be a container's image", text)
	case s.key == "image" || Unexpanded(text) || strings.ContainsAny(text, "/:") && !strings.Contains(text, " "):
		f.add(text, originOf(node, s))
		f.warnOfGlobalRegistry(text, originOf(node, s), s)
	}
}

var pictureFile = regexp.MustCompile(`(?i)^data:|^[^:]*\.(png|jpe?g|gif|svg|webp|ico|iso|qcow2|img)$`)

func isFileName(text string) bool {
	isPath := strings.HasPrefix(text, "/") || strings.HasPrefix(text, ".")
	return isPath || text == "Dockerfile" || pictureFile.MatchString(text)
}

func isURL(text string) bool { return strings.Contains(Tidy(text), "://") }

func isFlag(text string) bool {
	return strings.HasPrefix(text, "-") && !strings.ContainsAny(text, "= \n")
}
