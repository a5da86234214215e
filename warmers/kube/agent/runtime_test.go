package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/oci"
)

// fakeRuntime is a CRI server. It pulls the probe as containerd does, through the hosts
// files, and only pretends to pull other images.
type fakeRuntime struct {
	cri.UnimplementedImageServiceServer
	cri.UnimplementedRuntimeServiceServer

	mu        sync.Mutex
	settings  runtimeSettings
	attempts  []string // the images that it was asked to pull, but for the probe
	lookups   int
	present   map[string]bool
	failures  map[string]string
	passwords map[string]string
	// digests are those of the images that were there from the start.
	digests map[string]string
	// duringPull, if it is set, is called for each image but the probe.
	duringPull func(ctx context.Context)
}

type runtimeSettings struct {
	name       string
	configPath string
	// hidesConfig leaves the configuration out of the status, as containerd 2 does.
	hidesConfig bool
	// badProxy fails every request.
	badProxy bool
	// snapshots is the folder of the snapshotter.
	snapshots string
}

func newFakeRuntime(configPath string) *fakeRuntime {
	return &fakeRuntime{
		settings:  runtimeSettings{name: "containerd", configPath: configPath},
		present:   map[string]bool{},
		failures:  map[string]string{},
		passwords: map[string]string{},
		digests:   map[string]string{},
	}
}

func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "cri") //nolint:usetesting // A test's own folder can be too long a path for a socket.
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	return filepath.Join(dir, "cri.sock")
}

func (f *fakeRuntime) serve(t *testing.T, socket string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	require.NoError(t, err)
	server := grpc.NewServer()
	cri.RegisterImageServiceServer(server, f)
	cri.RegisterRuntimeServiceServer(server, f)
	background.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(server.Stop)
}

// locked runs a function that reads or changes the runtime's fields.
func (f *fakeRuntime) locked(use func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	use()
}

func (f *fakeRuntime) pulls() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(slices.Values(f.attempts))
}

func (f *fakeRuntime) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return &cri.VersionResponse{RuntimeName: f.settings.name, RuntimeVersion: "v1"}, nil
}

func (f *fakeRuntime) Status(context.Context, *cri.StatusRequest) (*cri.StatusResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.settings.hidesConfig {
		return &cri.StatusResponse{}, nil
	}
	config := fmt.Sprintf(`{"registry": {"configPath": %q}}`, f.settings.configPath)
	return &cri.StatusResponse{Info: map[string]string{"config": config}}, nil
}

func (f *fakeRuntime) ImageFsInfo(context.Context, *cri.ImageFsInfoRequest) (*cri.ImageFsInfoResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	usage := &cri.FilesystemUsage{FsId: &cri.FilesystemIdentifier{Mountpoint: f.settings.snapshots}}
	return &cri.ImageFsInfoResponse{ImageFilesystems: []*cri.FilesystemUsage{usage}}, nil
}

func (f *fakeRuntime) ImageStatus(_ context.Context, r *cri.ImageStatusRequest) (*cri.ImageStatusResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lookups++
	if digest := f.digests[r.GetImage().GetImage()]; digest != "" {
		return &cri.ImageStatusResponse{Image: &cri.Image{RepoDigests: []string{"name@" + digest}}}, nil
	}
	if !f.present[r.GetImage().GetImage()] {
		return &cri.ImageStatusResponse{}, nil
	}
	return &cri.ImageStatusResponse{Image: &cri.Image{}}, nil
}

func (f *fakeRuntime) PullImage(ctx context.Context, r *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	image := r.GetImage().GetImage()
	if f.duringPull != nil && !strings.HasPrefix(image, oci.ProbeHost) {
		f.duringPull(ctx)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if strings.HasPrefix(image, oci.ProbeHost) {
		return nil, f.settings.pullProbe(ctx)
	}

	f.attempts = append(f.attempts, image)
	if failure := f.failures[image]; failure != "" {
		return nil, errors.New(failure)
	}
	if r.GetAuth().GetPassword() != f.passwords[image] {
		return nil, errors.New("401 Unauthorized")
	}
	f.present[image] = true
	return &cri.PullImageResponse{}, nil
}

var serverLine = regexp.MustCompile(`server = "(.+)"`)

// pullProbe always fails, and says how.
func (s runtimeSettings) pullProbe(ctx context.Context) error {
	hosts, _ := os.ReadFile(filepath.Join(s.configPath, oci.ProbeHost, "hosts.toml"))
	server := serverLine.FindSubmatch(hosts)
	if server == nil {
		return fmt.Errorf("lookup %s: no such host", oci.ProbeHost)
	}
	url := fmt.Sprintf("%s/v2/probe/manifests/1?ns=%s", server[1], oci.ProbeHost)
	if s.badProxy {
		return fmt.Errorf("HEAD %s: proxyconnect: connection refused", url)
	}

	request, err := http.NewRequestWithContext(ctx, http.MethodHead, url, nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	return fmt.Errorf("unexpected status from HEAD request to %s: %s", url, response.Status)
}

var hostTable = regexp.MustCompile(`(?m)^\[host\."([^"]+)"\]$`)

// hostsIn gives the URLs that one of the agent's files names, in their order.
func hostsIn(content []byte) (urls []string) {
	for _, table := range hostTable.FindAllSubmatch(content, -1) {
		urls = append(urls, string(table[1]))
	}
	return urls
}
