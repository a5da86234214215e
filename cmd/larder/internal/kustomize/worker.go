package kustomize

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"regexp"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"time"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/larder/larder/internal/background"
)

const (
	workerVariable  = "_LARDER_KUSTOMIZE_WORKER"
	exitOutOfMemory = 7
	maxMemory       = 300 << 20
)

// ServeIfWorker does not return in a process that a [Pool] has started. A program that has a pool calls it first.
func ServeIfWorker() {
	if os.Getenv(workerVariable) == "" {
		return
	}
	http.DefaultTransport = noNetwork{}
	background.Go(limitMemory)
	requests, results := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	os.Stdout = os.Stderr // The library prints advice.
	for {
		var request Request
		if requests.Decode(&request) != nil || results.Encode(build(request)) != nil {
			os.Exit(0)
		}
	}
}

type noNetwork struct{}

func (noNetwork) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("nothing is downloaded for a kustomization")
}

func limitMemory() {
	debug.SetMemoryLimit(maxMemory * 4 / 5)
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	for range time.Tick(5 * time.Millisecond) {
		metrics.Read(samples)
		if samples[0].Value.Uint64()-samples[1].Value.Uint64() > maxMemory {
			os.Exit(exitOutOfMemory)
		}
	}
}

// build tries again with less of the kustomization, until something builds.
func build(request Request) (result Result) {
	var failure string
	for _, level := range []leniency{asWritten, optionalPatches, imagesOnly} {
		files := newFileSystem(request, level)
		manifests, err := run(files, request.Dir)
		result = files.result
		// A patch for something that was left out is no fault of the kustomization.
		if err != nil && failure == "" && (level > asWritten || !files.lacksResources()) {
			failure = causeOf(err)
		}
		result.Failure = failure
		if err == nil {
			result.Built, result.Manifests = true, manifests
			break
		}
	}
	return result
}

func run(files *fileSystem, dir string) (string, error) {
	options := krusty.MakeDefaultOptions()
	options.LoadRestrictions = types.LoadRestrictionsNone // As Flux builds.
	built, err := krusty.MakeKustomizer(options).Run(files, dir)
	if err != nil {
		return "", err
	}
	return manifestsOf(built)
}

func manifestsOf(built resmap.ResMap) (string, error) {
	var manifests strings.Builder
	for _, resource := range built.Resources() {
		if resource.GetKind() == "CustomResourceDefinition" {
			continue // They are most of the bytes, and name no image.
		}
		manifest, err := resource.AsYAML()
		if err != nil {
			return "", err
		}
		manifests.WriteString("---\n")
		manifests.Write(manifest)
	}
	return manifests.String(), nil
}

var unquotedNumber = regexp.MustCompile(`cannot unmarshal number into Go struct field \w*\.(\S+) of type string`)

// causeOf cuts off the chain of folders that the library puts before the cause.
func causeOf(err error) string {
	cause := strings.Join(strings.Fields(err.Error()), " ")
	for _, link := range []string{"recursed accumulation of path ", "accumulating resources from ", "is not a file': "} {
		if i := strings.LastIndex(cause, link); i >= 0 {
			cause = cause[i+len(link):]
		}
	}
	// Having failed to read a resource as a file, the library tries it as a folder.
	cause, _, _ = strings.Cut(cause, "': must build at directory")
	if match := unquotedNumber.FindStringSubmatch(cause); match != nil {
		return "the number in " + match[1] + " needs quotes"
	}
	return cause
}
