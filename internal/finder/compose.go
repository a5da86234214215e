package finder

import (
	"cmp"
	"slices"
	"strings"
)

// Include is another Compose file that one uses.
type Include struct {
	Path string
	// Service is set if only that service is used, as the base of the service in Object.
	Service, Object string
}

// ServiceObject is the Object of a Compose service's mentions.
func ServiceObject(name string) string { return "service/" + name }

func (f *finder) isCompose(m fields, s scope) bool {
	foreign := slices.ContainsFunc(m, func(x field) bool {
		known := []string{"version", "name", "include", "services", "networks", "volumes", "configs", "secrets", "models"}
		return !slices.Contains(known, x.key) && !strings.HasPrefix(x.key, "x-")
	})
	isService := func(x field) bool {
		service := f.fields(x.value, s)
		return service.text("image") != "" && !service.has(tagKeys...) || service.has("build", "extends")
	}
	onlyIncludes := m.has("include") && strings.Contains(f.options.Name, "compose")
	return !foreign && (onlyIncludes || slices.ContainsFunc(f.fields(m.node("services"), s), isService))
}

// compose reads the services of a Compose file, except those that are built locally.
func (f *finder) compose(m fields, s scope) {
	f.setFormat(Compose, s)
	services := f.fields(m.node("services"), s)
	built := map[string]bool{}
	for _, x := range services {
		if service := f.fields(x.value, s); service.has("build") {
			built[service.text("image")] = true
		}
	}
	for _, x := range services {
		service := f.withLocalBases(f.fields(x.value, s), services, s)
		s.object = ServiceObject(x.key)
		if service.has("build") && !s.embedded {
			f.found.Built = append(f.found.Built, s.object)
		}
		policy := service.text("pull_policy")
		if service.has("image") && !built[service.text("image")] && policy != "never" && policy != "build" {
			f.declare(service.node("image"), "", s)
		}
		if base := f.fields(service.node("extends"), s); base.text("file") != "" && !service.has("image", "build") {
			f.include(Include{Path: base.text("file"), Service: base.text("service"), Object: s.object}, s)
		}
		isOther := func(x field) bool { return x.key != "environment" && x.key != "command" }
		f.mapping(slices.DeleteFunc(service, isOther), s)
	}
	f.composeIncludes(m, s)
}

// withLocalBases adds the fields of the services of the same file that a service extends. Its own come first.
func (f *finder) withLocalBases(service, services fields, s scope) fields {
	const maxBases = 8
	for range maxBases {
		extends := f.fields(service.node("extends"), s)
		name := cmp.Or(service.text("extends"), extends.text("service"))
		if name == "" || extends.has("file") {
			break
		}
		inherited := slices.DeleteFunc(f.fields(services.node(name), s), func(x field) bool {
			return x.key != "extends" && service.has(x.key)
		})
		service = append(service.without("extends"), inherited...)
	}
	return service
}

// composeIncludes reads entries that are a path, or a mapping with one path or several.
func (f *finder) composeIncludes(m fields, s scope) {
	for _, entry := range f.items(m.node("include"), s) {
		if long := f.fields(entry, s); long != nil {
			entry = long.node("path")
		}
		for _, path := range append(slices.Clone(f.items(entry, s)), entry) {
			f.include(Include{Path: textOf(path)}, s)
		}
	}
}

func (f *finder) include(other Include, s scope) {
	if other.Path != "" && !s.embedded && len(f.found.Includes) < MaxMentions {
		f.found.Includes = append(f.found.Includes, other)
	}
}
