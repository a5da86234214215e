package finder

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/larder/larder/registry/oci"
)

var (
	tagKeys    = []string{"tag", "imageTag", "imageVersion", "newTag"}
	digestKeys = []string{"digest", "imageDigest", "sha", "sha256"}
	partKeys   = slices.Concat(
		[]string{"registry", "imageRegistry", "hub", "repository", "repo", "name", "newName", "baseImage", "version"},
		tagKeys, digestKeys)
	repositoryKey = regexp.MustCompile(`(?i)image[-_]?repo(sitory)?$`)
)

// helmRegistries are the registries that a chart's global values give.
type helmRegistries struct {
	override, fallback string
	hub, tag           string // complete an image that is one word
}

func (f *finder) helmRegistries(values fields, s scope) helmRegistries {
	global := f.fields(values.node("global"), s)
	r := helmRegistries{
		override: global.text("imageRegistry"),
		fallback: f.fields(global.node("image"), s).text("registry"),
		tag:      s.registries.tag,
	}
	if global.text("hub") != "" && global.text("tag") != "" {
		r.hub, r.tag = global.text("hub"), global.text("tag")
	}
	return r
}

// imageInParts adds an image that several fields spell together, as in Helm
// values and kustomizations, and returns the fields that are left.
func (f *finder) imageInParts(m fields, s scope) fields {
	underImageKey := namesImages(s.key)
	if underImageKey && m.text("reference") != "" {
		f.declare(m.node("reference"), m.text("pullPolicy"), s)
		return nil
	}
	nameKey := nameKeyOf(m, underImageKey)
	if nameKey == "" {
		f.warnOfLonePart(m, s)
		return m
	}
	name := m.text(nameKey)
	// Outside an image's own block, a repository and a tag are as likely to be Git's.
	host, _, _ := strings.Cut(name, "/")
	mayBeGit := s.object != "" || strings.Contains(strings.ToLower(s.key), "git")
	if nameKey == "repository" && !underImageKey && !oci.LooksLikeHost(host) && mayBeGit {
		return m
	}

	leaf := m.text("image", "name")
	if nameKey == "repository" && leaf != "" && joinsLeaf(m, name, underImageKey) {
		name += "/" + leaf
	}
	name = withRegistry(name, m, s.registries)

	at := originOf(m.node(nameKey), s)
	reference, complete := withVersion(name, m, s.registries.tag)
	if (complete || Unexpanded(reference)) && !strings.Contains(name, "*") {
		f.record(Mention{Origin: at, Text: reference, VersionLine: versionLine(m, s)})
		f.warnOfGlobalRegistry(reference, at, s)
	} else if !s.embedded {
		f.warn(at, "%.200q was left out, because its tag is set elsewhere", name)
	}
	if m.text("image") != "" {
		m = m.without("image")
	}
	return m.without(partKeys...)
}

// versionLine is the line of an image's tag or digest, or 0.
func versionLine(m fields, s scope) int {
	for _, key := range slices.Concat(tagKeys, digestKeys, []string{"version"}) {
		if m.text(key) != "" {
			return lineOf(resolved(m.node(key)), s)
		}
	}
	return 0
}

// warnOfLonePart is for values that change the tag of an image that they do not name.
func (f *finder) warnOfLonePart(m fields, s scope) {
	tag := m.text(slices.Concat(tagKeys, digestKeys)...)
	if tag != "" && imageKey.MatchString(s.key) && !s.embedded {
		at := originOf(m.node(slices.Concat(tagKeys, digestKeys)...), s)
		f.warn(at, "the image with the tag %.200q was left out, because its name is set elsewhere", tag)
	}
}

// warnOfGlobalRegistry is for an image that was taken as written, though the chart may put it in another registry.
func (f *finder) warnOfGlobalRegistry(reference string, at Origin, s scope) {
	registry := s.registries.override
	if registry != "" && !strings.HasPrefix(reference, strings.TrimSuffix(registry, "/")+"/") && !s.embedded {
		f.warn(at, "only the chart knows whether global.imageRegistry applies to %.200q", reference)
	}
}

// pairedFields adds the images that two fields of one stem spell, such as
// agentImage and agentImageTag, and returns the fields that are left.
func (f *finder) pairedFields(m fields, s scope) fields {
	tags := map[string]string{}
	for _, x := range m {
		if stem, ok := strings.CutSuffix(x.key, "Tag"); ok && textOf(x.value) != "" {
			tags[stem+"Repository"], tags[stem+"Image"] = textOf(x.value), textOf(x.value)
			if imageKey.MatchString(stem) {
				tags[stem] = textOf(x.value)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(m), func(x field) bool {
		name := textOf(x.value)
		paired := tags[x.key] != "" && name != "" && !strings.ContainsAny(name, ":@")
		if paired {
			f.add(name+":"+tags[x.key], originOf(x.value, s))
		} else if repositoryKey.MatchString(x.key) && qualified(name) && !versioned(name) && !s.embedded {
			f.warn(originOf(x.value, s), "%.200q was left out, because its tag is set elsewhere", name)
		}
		return paired
	})
}

// nameKeyOf tells which field starts an image in parts, or "" if m is not one.
func nameKeyOf(m fields, underImageKey bool) string {
	hasVersion := m.has(tagKeys...) || m.has(digestKeys...)
	repository := m.text("repository")
	switch {
	case isURL(repository) || strings.HasPrefix(repository, "git@") || m.has("chart"):
		return ""
	case m.text("newName") != "" && underImageKey:
		return "newName"
	case repository != "" && (underImageKey || hasVersion || m.text("image") != "" && m.has("version")):
		return "repository"
	case m.text("repo") != "" && underImageKey && !isURL(m.text("repo")):
		return "repo"
	case m.text("image") != "" && (hasVersion || m.text("registry", "version") != ""):
		return "image"
	case m.text("baseImage") != "" && (hasVersion || m.has("version")):
		return "baseImage"
	case m.text("name") != "" && underImageKey && (hasVersion || m.text("version") != ""):
		return "name"
	}
	return ""
}

// joinsLeaf reports whether repository is only the start of the name, which
// image or name completes. A name beside a whole repository is just a label.
func joinsLeaf(m fields, repository string, underImageKey bool) bool {
	if m.text("image") != "" {
		return true
	}
	return underImageKey && !strings.HasSuffix(repository, m.text("name")) && (!strings.Contains(repository, "/") ||
		oci.LooksLikeHost(repository[:strings.IndexByte(repository, '/')]) && strings.Count(repository, "/") == 1)
}

// withRegistry puts the registry that m or the chart gives before a name that has none.
func withRegistry(name string, m fields, global helmRegistries) string {
	first, _, nested := strings.Cut(name, "/")
	registry := cmp.Or(global.override, m.text("registry", "imageRegistry", "hub"), global.fallback, global.hub)
	if registry == "" || nested && oci.LooksLikeHost(first) {
		return name
	}
	return strings.TrimSuffix(registry, "/") + "/" + name
}

// withVersion adds the tag and digest that m gives, and reports whether the result has either.
func withVersion(name string, m fields, defaultTag string) (string, bool) {
	name, digest, _ := strings.Cut(name, "@")
	var tag string
	if i := strings.LastIndexByte(name, ':'); i > strings.LastIndexByte(name, '/') {
		name, tag = name[:i], name[i+1:]
	}
	tag = cmp.Or(m.text(tagKeys...), tag, m.text("version"), defaultTag)
	digest = cmp.Or(m.text(digestKeys...), digest)
	if before, after, both := strings.Cut(tag, "@"); both {
		tag, digest = before, after
	} else if strings.HasPrefix(tag, "sha256:") {
		tag, digest = "", tag
	}
	if tag != "" {
		name += ":" + tag
	}
	if digest != "" && !strings.Contains(digest, ":") {
		digest = "sha256:" + digest
	}
	if digest != "" {
		name += "@" + digest
	}
	return name, tag+digest != ""
}
