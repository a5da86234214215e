package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
)

const (
	proofTimeout = 20 * time.Second
)

// runtime is the node's CRI.
type runtime struct {
	cri.ImageServiceClient
	cri.RuntimeServiceClient
	*grpc.ClientConn
}

func dialRuntime(socket string) (runtime, error) {
	conn, err := grpc.NewClient("unix://"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: time.Second, Multiplier: 1.5, MaxDelay: 5 * time.Second},
			MinConnectTimeout: 5 * time.Second,
		}))
	return runtime{cri.NewImageServiceClient(conn), cri.NewRuntimeServiceClient(conn), conn}, err
}

// proofOf is what a proof holds for.
type proofOf struct {
	mirror string
	// runtimeStart is when the runtime made its socket. A restart may have changed its settings.
	runtimeStart time.Time
}

func (a *Agent) toProve() proofOf {
	subject := proofOf{mirror: cmp.Or(a.entries.Load(), new(entries)).mirror}
	if socket, err := os.Stat(a.Socket); err == nil {
		subject.runtimeStart = socket.ModTime()
	}
	return subject
}

// keepProving repeats a proof at doubling intervals, since a previous agent's files may have passed the first.
func (a *Agent) keepProving(ctx context.Context) {
	var due time.Time
	var last proofOf
	var wait time.Duration
	for pause.For(ctx, a.every.poll/4) {
		subject := a.toProve()
		if subject != last {
			last, due, wait = subject, time.Time{}, a.every.retryProof
		}
		if subject.mirror == "" || time.Now().Before(due) {
			continue
		}

		c := a.prove(ctx, subject.mirror)
		// A first failure may be a replica that is stopping, or an earlier agent that took the probe's file along.
		if c.state != proven && c.state != a.state() && pause.For(ctx, 2*a.every.probe) {
			c = a.prove(ctx, subject.mirror)
		}
		wait = min(2*wait, a.every.proof)
		if c.state != proven {
			wait = a.every.retryProof
		}
		due = time.Now().Add(wait)
		if a.entries.Load() != nil && ctx.Err() == nil {
			a.setCondition(ctx, c)
		}
	}
}

// prove has the runtime pull from a host that exists only in the agent's files. The mirror's
// answer to that is one that nothing else gives, and it leaves nothing on the node.
func (a *Agent) prove(ctx context.Context, mirror string) condition {
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	version, err := a.runtime.Version(ctx, &cri.VersionRequest{})
	if err != nil {
		return condition{
			state:   runtimeDown,
			message: fmt.Sprintf("the runtime does not answer at %s: %v", a.Socket, err),
			fix:     "set nodeAgent.socket to the runtime's socket",
		}
	}

	probe := &cri.ImageSpec{Image: oci.ProbeHost + "/probe:1"}
	_, err = a.runtime.PullImage(ctx, &cri.PullImageRequest{Image: probe})
	name := version.GetRuntimeName() + " " + version.GetRuntimeVersion()
	answer := status.Convert(err).Message()
	switch {
	case strings.Contains(answer, http.StatusText(http.StatusTeapot)):
		return condition{state: proven, message: name + " pulls through the mirror" + a.lazyPullerCaveat(ctx)}
	case strings.Contains(answer, path.Base(mirror)):
		return condition{
			state:   cannotBeUsed,
			message: name + " tries the mirror and fails: " + answer,
			fix:     "look at its proxy settings, and at the mirror's certificate and nodeAgent.caSecret",
		}
	case version.GetRuntimeName() != "containerd":
		return condition{state: notUsed, message: name + " does not read hosts.toml", fix: "configure it with larder hosts"}
	}
	return condition{
		state:   notUsed,
		message: name + " does not use the mirror: " + a.configPath(ctx),
		fix:     fmt.Sprintf("set config_path to exactly %q, and restart containerd", a.Dir),
	}
}

// lazyPullers are snapshotters that download layers themselves, by settings of their own.
var lazyPullers = []string{"soci", "stargz", "nydus", "overlaybd"}

// lazyPullerCaveat says what the proof does not cover. The CRI names the snapshotter only in its folder.
func (a *Agent) lazyPullerCaveat(ctx context.Context) string {
	info, _ := a.runtime.ImageFsInfo(ctx, &cri.ImageFsInfoRequest{}) // Without an answer, nothing is known.
	for _, filesystem := range info.GetImageFilesystems() {
		folder := path.Base(filesystem.GetFsId().GetMountpoint())
		i := slices.IndexFunc(lazyPullers, func(name string) bool { return strings.Contains(folder, name) })
		if i < 0 {
			continue
		}
		caveat := "the snapshotter " + lazyPullers[i] + " may download layers around the mirror"
		const fix = "; name the mirror in the snapshotter's own settings"
		// The proof ends before the Event is made.
		a.warn(context.WithoutCancel(ctx), "LazyPuller", lazyPullers[i], caveat+fix)
		return ", but " + caveat
	}
	return ""
}

// configPath says what is known of the setting. containerd 2 no longer states it.
func (a *Agent) configPath(ctx context.Context) string {
	answer, _ := a.runtime.Status(ctx, &cri.StatusRequest{Verbose: true})
	var config struct {
		Registry struct{ ConfigPath *string }
	}
	_ = json.Unmarshal([]byte(answer.GetInfo()["config"]), &config)
	folder := config.Registry.ConfigPath
	switch {
	case folder == nil:
		return "its registry config_path is probably unset, another folder, or a list of folders, " +
			"which 2.1 and later ignore"
	case *folder == "":
		return "its registry config_path is unset"
	default:
		return fmt.Sprintf("its registry config_path is %q", *folder)
	}
}
