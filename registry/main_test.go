package registry_test

import (
	"net/http"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

type (
	fault    = registrytest.Fault
	match    = registrytest.Match
	quirks   = registrytest.Quirks
	upConfig = registrytest.Options
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(t *testing.T, options rig.Options) *rig.Rig {
	t.Parallel()
	return rig.New(t, options)
}

func gets(b registrytest.Blob) match { return match{Method: http.MethodGet, Path: string(b.Digest)} }

func open(r *rig.Rig, b registrytest.Blob, headers ...string) *rig.Reply {
	return r.Open(http.MethodGet, rig.BlobPath("app", b.Digest), "", headers...)
}

// pauseInside starts to read a blob, and stops. The mirror is left sending it, if it has some tens of megabytes.
func pauseInside(r *rig.Rig, b registrytest.Blob) *rig.Reply {
	return r.WithSmallBuffer().Open(http.MethodGet, rig.BlobPath("app", b.Digest), "").Take(1)
}

func contains(logs *rig.Buffer, text string) bool { return strings.Contains(logs.String(), text) }
