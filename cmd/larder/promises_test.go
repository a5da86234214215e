package main

import (
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/internal/signatures"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
)

const (
	projectRoot  = "../../"
	promisesFile = "testdata/promises.list"
)

// promised returns the names of one kind from the committed list.
func promised(t *testing.T, kind string) (names []string) {
	for line := range strings.Lines(readFile(t, promisesFile)) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), kind+" "); ok {
			names = append(names, name)
		}
	}
	return names
}

func readFile(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func TestPromisedNamesAreAllThere(t *testing.T) {
	apiRoutes, apiFields := adminAPI(t)
	for kind, present := range map[string][]string{
		"flag":        flagsOf(newRoot()),
		"config-key":  sectionKeys(),
		"api-route":   apiRoutes,
		"api-field":   apiFields,
		"metric":      declaredMetrics(t),
		"crd-field":   crdFields(t),
		"chart-value": chartValues(t),
	} {
		listed := promised(t, kind)
		for _, name := range listed {
			if !slices.Contains(present, name) {
				t.Errorf("%s %s is promised to users, and is gone", kind, name)
			}
		}
		for _, name := range present {
			if !slices.Contains(listed, name) {
				t.Errorf("add to %s: %s %s", promisesFile, kind, name)
			}
		}
	}
}

func TestPromisedRoutesAnswer(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, registrytest.Options{})
	image := up.AddImage("app", "v1", 100)
	larder := rig.Serve(t, mirrorOf(up, t.TempDir()))
	example := strings.NewReplacer("HOST", rig.Host, "REPO", "app", "TAG", "v1",
		"MANIFEST", string(image.Digest), "BLOB", string(image.Layers[0].Digest))
	for kind, client := range map[string]rig.Client{"pull-route": larder.Client, "admin-route": larder.Admin} {
		routes := promised(t, kind)
		require.NotEmpty(t, routes)
		for _, route := range routes {
			method, path, _ := strings.Cut(route, " ")
			require.Equal(t, http.StatusOK, client.Open(method, example.Replace(path), "").Finish().Status, route)
		}
	}
}

// flagsOf lists a command, its flags in both forms, and the same for its subcommands.
func flagsOf(cmd *cobra.Command) []string {
	names := []string{cmd.CommandPath()}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		names = append(names, cmd.CommandPath()+" --"+f.Name)
		if f.Shorthand != "" {
			names = append(names, cmd.CommandPath()+" -"+f.Shorthand)
		}
	})
	for _, sub := range cmd.Commands() {
		names = append(names, flagsOf(sub)...)
	}
	return names
}

// sectionKeys lists the keys of the configuration file that are not flags too.
func sectionKeys() []string {
	return slices.Concat(
		yamlKeys("upstreams", reflect.TypeFor[upstream.Upstream]()),
		yamlKeys("credentials", reflect.TypeFor[upstream.NamedCredential]()),
		yamlKeys("tag-delay", reflect.TypeFor[moves.Rule]()),
		yamlKeys("signatures", reflect.TypeFor[signatures.Rule]()),
	)
}

func yamlKeys(section string, entry reflect.Type) (keys []string) {
	for field := range entry.Fields() {
		key := section + "." + field.Tag.Get("yaml")
		keys = append(keys, key)
		if field.Type.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct {
			keys = append(keys, yamlKeys(key, field.Type.Elem())...)
		}
	}
	return keys
}

// adminAPI reads the OpenAPI document, to which other tests hold the server's routes and answers.
func adminAPI(t *testing.T) (routes, fields []string) {
	const path = projectRoot + "warmers/api/openapi.yaml"
	document, err := openapi3.NewLoader().LoadFromFile(path)
	require.NoError(t, err)
	for route, item := range document.Paths.Map() {
		for method := range item.Operations() {
			routes = append(routes, method+" /api/v1"+route)
		}
	}
	var plain struct {
		Components struct{ Schemas map[string]schema }
	}
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, path)), &plain))
	return routes, schema{Properties: plain.Components.Schemas}.fields("")
}

var metricDeclaration = regexp.MustCompile(`(\w+)\("(larder_\w+)"`)

// declaredMetrics reads the source, since no one server exports them all.
func declaredMetrics(t *testing.T) (names []string) {
	eachSourceFile(t, func(path string) {
		for _, found := range metricDeclaration.FindAllStringSubmatch(readFile(t, path), -1) {
			constructor, name := strings.ToLower(found[1]), found[2]
			if strings.HasSuffix(constructor, "counter") {
				name += "_total"
			}
			names = append(names, name)
		}
	})
	return names
}

// eachSourceFile visits the project's Go files, except tests.
func eachSourceFile(t *testing.T, visit func(path string)) {
	require.NoError(t, filepath.WalkDir(projectRoot, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == ".tools" || entry.Name() == ".git"):
			return fs.SkipDir
		case strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go"):
			visit(path)
		}
		return nil
	}))
}

// schema is the part of a JSON schema that names fields.
type schema struct {
	Properties map[string]schema
	Items      *schema
}

func (s schema) fields(prefix string) (names []string) {
	if s.Items != nil {
		return s.Items.fields(prefix)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		names = append(names, prefix+name)
		names = append(names, s.Properties[name].fields(prefix+name+".")...)
	}
	return names
}

// crdFields reads the rendered chart, which CI keeps up to date.
func crdFields(t *testing.T) (names []string) {
	for document := range strings.SplitSeq(readFile(t, projectRoot+"deploy/manifests/cluster.yaml"), "\n---\n") {
		var crd struct {
			Spec struct {
				Names    struct{ Kind string }
				Versions []struct {
					Name   string
					Schema struct{ OpenAPIV3Schema schema }
				}
			}
		}
		require.NoError(t, yaml.Unmarshal([]byte(document), &crd))
		for _, version := range crd.Spec.Versions {
			names = append(names, version.Schema.OpenAPIV3Schema.fields(crd.Spec.Names.Kind+"/"+version.Name+" ")...)
		}
	}
	return names
}

func chartValues(t *testing.T) []string {
	var values schema
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, projectRoot+"deploy/helm/larder/values.schema.json")), &values))
	return values.fields("")
}
