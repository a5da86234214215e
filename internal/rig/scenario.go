package rig

import (
	"archive/tar"
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"time"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/registrytest"
)

// The image of every scenario, and the account that may read it if it is private.
const (
	ScenarioRepo     = "team/app"
	ScenarioUser     = "robot"
	ScenarioPassword = "pw"
)

// Scenario is an upstream with some quirks and faults, and one image.
type Scenario struct {
	Options    registrytest.Options
	Faults     []registrytest.Fault
	Private    bool
	LayerSizes []int64
}

// RandomScenario combines quirks and faults. The same seed always gives the same scenario.
func RandomScenario(seed uint64) Scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	s := Scenario{LayerSizes: []int64{1 << 10, oneOf[int64](random, 100<<10, 5<<20)}}
	s.Options.Auth = oneOf(random, registrytest.NoAuth, registrytest.Bearer, registrytest.Bearer, registrytest.Basic)
	s.Private = s.Options.Auth != registrytest.NoAuth && random.IntN(2) == 0
	s.Options.Latency = sometimes(random, 20*time.Millisecond, 300*time.Millisecond)
	s.Options.ConnBandwidth = sometimes[int64](random, 4<<20)
	s.Options.TokenLife = sometimes(random, 3*time.Second)
	s.Options.Quirks = randomQuirks(random)
	for range random.IntN(3) {
		s.Faults = append(s.Faults, randomFault(random))
	}
	return s
}

func oneOf[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

// sometimes gives one of the values one time in six, and otherwise the zero value.
func sometimes[T any](random *rand.Rand, values ...T) (none T) {
	if random.IntN(6) == 0 {
		return oneOf(random, values...)
	}
	return none
}

func randomQuirks(random *rand.Rand) registrytest.Quirks {
	maybe := func() bool { return sometimes(random, true) }
	return registrytest.Quirks{
		NoBlobHead:     maybe(),
		NoManifestHead: maybe(),
		NoDigestHeader: maybe(),
		NoContentType:  maybe(),
		UnknownLength:  maybe(),
		IgnoreRange:    maybe(),
		NoReferrers:    maybe(),
		StrictAccept:   maybe(),
		RejectNS:       maybe(),
		GzipIfAsked:    maybe(),
		HideMissing:    maybe(),
		RedirectBlobs:  maybe(),
		AlwaysGzip:     maybe(),
		WrongDigest:    maybe(),
		GatewayScopes:  maybe(),
		MetadataScope:  maybe(),
		TokenByPost:    maybe(),

		ExpiredStatus:   sometimes(random, http.StatusBadRequest, http.StatusForbidden),
		RefusalStatus:   sometimes(random, http.StatusForbidden, http.StatusNotFound),
		RangeStatus:     sometimes(random, http.StatusBadRequest, http.StatusForbidden, http.StatusNotImplemented),
		MaxRangeSize:    sometimes[int64](random, 300<<10),
		MaxBlobRequests: sometimes(random, 1, 4),
		RequestInterval: sometimes(random, 100*time.Millisecond, time.Second),
		Quota:           sometimes(random, 2, 100),
	}
}

func randomFault(random *rand.Rand) registrytest.Fault {
	f := oneOf(random,
		registrytest.Fault{Status: http.StatusTooManyRequests},
		registrytest.Fault{Status: http.StatusTooManyRequests, RetryAfter: "1"},
		registrytest.Fault{Status: http.StatusRequestTimeout},
		registrytest.Fault{Status: http.StatusInternalServerError},
		registrytest.Fault{Status: http.StatusBadGateway, Page: true},
		registrytest.Fault{Status: http.StatusServiceUnavailable},
		registrytest.Fault{Drop: true},
		registrytest.Fault{Delay: 4 * time.Second},
		registrytest.Fault{CutAt: 50 << 10},
	)
	f.Path = oneOf(random, "/manifests/", "/blobs/", "/token", "/cdn/")
	f.Times = oneOf(random, 1, 1, 2)
	return f
}

// Apply gives an upstream, started with the scenario's options, its image as the tag v1, and its faults.
func (s Scenario) Apply(up *registrytest.Upstream) {
	var layers []registrytest.Blob
	for i, size := range s.LayerSizes {
		layers = append(layers, scenarioLayer(layerKey{seed: uint64(i), size: size}))
	}
	up.AddIndex(ScenarioRepo, "v1", up.PutImage(ScenarioRepo, "", "linux/"+runtime.GOARCH, layers...))
	if s.Private {
		up.SetAccount(ScenarioUser, ScenarioPassword, ScenarioRepo)
	}
	for _, f := range s.Faults {
		up.Inject(f)
	}
}

type layerKey struct {
	seed uint64
	size int64
}

// scenarioLayers spares hundreds of scenarios building and hashing the same few layers.
var scenarioLayers = bounded.NewLRU[layerKey, registrytest.Blob](8)

func scenarioLayer(key layerKey) registrytest.Blob {
	layer, known := scenarioLayers.Get(key)
	if !known {
		layer = TarLayer(key.seed, key.size)
		scenarioLayers.Add(key, layer)
	}
	return layer
}

// TarLayer makes a layer that a runtime can unpack, of one file with the given size.
func TarLayer(seed uint64, size int64) registrytest.Blob {
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	// Writing to memory cannot fail.
	_ = files.WriteHeader(&tar.Header{Name: fmt.Sprint("file", seed), Mode: 0o644, Size: size})
	_, _ = files.Write(registrytest.GenerateBlob(seed, size).Bytes())
	_ = files.Close()
	return registrytest.BlobOf(archive.Bytes())
}
