package finder

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/larder/larder/internal/patterns"
	"github.com/larder/larder/registry/oci"
)

var skopeoKeys = []string{"images", "images-by-tag-regex", "images-by-semver"}

func (f *finder) isSkopeoSync(m fields, s scope) bool {
	return len(m) > 0 && !slices.ContainsFunc(m, func(x field) bool {
		host, _, _ := strings.Cut(x.key, "/")
		return !oci.LooksLikeHost(host) || !f.fields(x.value, s).has(skopeoKeys...)
	})
}

func (f *finder) skopeoSync(m fields, s scope) {
	for _, registry := range m {
		for _, key := range skopeoKeys {
			for _, repo := range f.fields(f.fields(registry.value, s).node(key), s) {
				f.skopeoEntry(key, registry.key+"/"+repo.key, repo.value, s)
			}
		}
	}
}

func (f *finder) skopeoEntry(key, name string, value *yaml.Node, s scope) {
	tags := f.items(value, s)
	pattern := patterns.TagPattern{Repository: name}
	switch {
	case len(tags) > 0:
		f.skopeoTags(name, tags, s)
		return
	case key == "images-by-semver":
		pattern.Semver = textOf(value)
	case key == "images-by-tag-regex":
		pattern.Regex = textOf(value)
	case textOf(value) == "": // To skopeo, no tags means all.
		pattern.Regex = ".*"
	default:
		f.warn(originOf(value, s), "%.200q was left out, because its tags must be a list", name)
		return
	}
	f.addPattern(pattern.String(), originOf(value, s))
}

func (f *finder) skopeoTags(name string, tags []*yaml.Node, s scope) {
	for _, tag := range tags {
		if f.err != nil {
			return
		}
		separator := ":"
		if strings.Contains(textOf(tag), ":") {
			separator = "@"
		}
		f.add(name+separator+textOf(tag), originOf(tag, s))
	}
}

// imageSet reads what the general rules would miss in an oc-mirror image set.
func (f *finder) imageSet(m fields, s scope) {
	mirror := f.fields(m.node("mirror"), s)
	for _, operator := range itemsOf(mirror.node("operators")) {
		if catalog := f.fields(operator, s).node("catalog"); textOf(catalog) != "" && !isURL(textOf(catalog)) {
			f.declare(catalog, "", s)
		}
	}
	for _, key := range []string{"platform", "operators", "helm"} {
		if node := mirror.node(key); node != nil {
			f.warn(originOf(node, s), "mirror.%s stands for more images than this file names", key)
		}
	}
}
