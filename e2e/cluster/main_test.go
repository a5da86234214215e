//go:build e2e

package cluster

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

const (
	nodeIP   = "10.200.0.1"
	mirrorIP = "10.96.0.50"
	chart    = "../../deploy/helm/larder"
)

var (
	bed       = os.Getenv("BED")
	hostsDir  = bed + "/certs.d"
	authority *registrytest.Authority
	// up is upstream.test, whose "private" is the owner's.
	up *registrytest.Upstream
)

func TestMain(m *testing.M) {
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, "cluster:", err)
		os.Exit(1)
	}
	m.Run()
}

// images are built with no registry: the Go image is busybox, with the machine's toolchain and caches mounted.
const images = `set -e
cd "$BED" && mkdir -p root/bin root/tmp && cp "$(command -v busybox)" root/bin/
for name in $(busybox --list); do [ $name = busybox ] || ln -s busybox root/bin/$name; done
tar -cf busybox.tar -C root .
printf 'FROM scratch\nCOPY root/ /\nENTRYPOINT ["/bin/sleep", "2147483647"]\n' >root.pause
printf 'FROM scratch\nCOPY root/ /\nENV PATH=/goroot/bin:/bin GOMODCACHE=/modules GOCACHE=/cache GOPROXY=off\n' >root.go
mkdir context && mv root context/
for name in pause go; do buildah bud -q -f root.$name -t localhost/$name:1 context; done
cd "$OLDPWD/../.."
buildah bud -q --isolation chroot -t localhost/larder:test \
  --build-arg GO_IMAGE=localhost/go:1 --build-arg BASE_IMAGE=scratch \
  -v "$GOROOT:/goroot:ro" -v "$GOMODCACHE:/modules" -v "$GOCACHE:/cache" .
for name in pause:1 larder:test; do
  buildah push -q localhost/$name "docker-archive:$BED/image.tar:localhost/$name" &&
    ctr -n k8s.io images import "$BED/image.tar" && rm "$BED/image.tar"
done`

func setUp() (err error) {
	if bed == "" {
		return errors.New("these tests run under cluster.sh: use make e2e-cluster")
	}
	authority, err = registrytest.NewAuthority()
	if err != nil {
		return err
	}
	options := registrytest.Options{Listen: nodeIP + ":443", TLS: true, Authority: authority, Auth: registrytest.Bearer}
	up, err = registrytest.Start(options)
	if err != nil {
		return err
	}
	up.SetAccount("owner", "pw", "private")
	if err := os.WriteFile(os.Getenv("SSL_CERT_FILE"), authority.PEM(), 0o644); err != nil {
		return err
	}
	for _, command := range [][]string{{"./cluster.sh", "boot"}, {"bash", "-c", images}} {
		if out, err := exec.CommandContext(context.Background(), command[0], command[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
	}
	return nil
}

// try gives standard output and error together.
func try(input string, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func run(t testing.TB, command ...string) string {
	t.Helper()
	out, err := try("", command...)
	require.NoError(t, err, "%s\n%s", strings.Join(command, " "), out)
	return out
}

// eventually waits until a command's output has the wanted text, and returns it.
func eventually(t testing.TB, want string, command ...string) string {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(300 * time.Millisecond) {
		out, _ := try("", command...)
		if strings.Contains(out, want) {
			return out
		}
		require.True(t, time.Now().Before(deadline), "%s never gave %q:\n%s", strings.Join(command, " "), want, out)
	}
}

// image runs sleep.
type image struct {
	repo, tagged, pinned string
	digest               oci.Digest
	layer                registrytest.Blob // its own, which no other image has
}

func push(t testing.TB, repo string) image {
	busybox, err := os.ReadFile(bed + "/busybox.tar")
	require.NoError(t, err)
	var own bytes.Buffer
	archive := tar.NewWriter(&own)
	require.NoError(t, errors.Join(archive.WriteHeader(&tar.Header{Name: rand.Text()}), archive.Close()))
	manifest := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeManifest}
	config := v1.Image{
		Platform: v1.Platform{OS: "linux", Architecture: runtime.GOARCH},
		RootFS:   v1.RootFS{Type: "layers"},
		Config:   v1.ImageConfig{Cmd: []string{"/bin/sleep", "9999"}, User: "1000"},
	}
	var blob registrytest.Blob
	for _, layer := range [][]byte{busybox, own.Bytes()} {
		blob = up.PutBlob(repo, registrytest.BlobOf(layer))
		manifest.Layers = append(manifest.Layers, v1.Descriptor{
			MediaType: v1.MediaTypeImageLayer,
			Digest:    blob.Digest,
			Size:      blob.Size,
		})
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, blob.Digest)
	}
	content, _ := json.Marshal(config)
	configBlob := up.PutBlob(repo, registrytest.BlobOf(content))
	manifest.Config = v1.Descriptor{
		MediaType: v1.MediaTypeImageConfig,
		Digest:    configBlob.Digest,
		Size:      int64(len(content)),
	}
	content, _ = json.Marshal(manifest)
	d := up.PutManifest(repo, "v1", oci.Manifest{MediaType: oci.MediaTypeManifest, Body: content}).Digest
	return image{
		repo:   repo,
		tagged: "upstream.test/" + repo + ":v1",
		pinned: "upstream.test/" + repo + "@" + string(d),
		digest: d,
		layer:  blob,
	}
}

var dead = "upstream.test/gone@" + string(oci.DigestOf([]byte("gone")))

func stopUpstream(t testing.TB) (resume func()) {
	up.Stop()
	resume = sync.OnceFunc(func() { require.NoError(t, up.Resume()) })
	t.Cleanup(resume)
	return resume
}

// wipe removes an image from the node, with its layers.
func wipe(t testing.TB, i image) {
	for line := range strings.Lines(run(t, "ctr", "-n", "k8s.io", "images", "ls")) {
		if strings.Contains(line, string(i.digest)) {
			run(t, "ctr", "-n", "k8s.io", "images", "rm", "--sync", strings.Fields(line)[0])
		}
	}
	rig.Eventually(t, "the node has nothing of the image", func() bool {
		return !strings.Contains(run(t, "ctr", "-n", "k8s.io", "content", "ls", "-q"), string(i.layer.Digest))
	})
}
