package main

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/pflag"

	"github.com/larder/larder/cmd/larder/internal/clustertest"
	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

// Each script has an upstream, up.test, and can reach no other. It has no home folder, and so no kubeconfig.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup:               func(env *testscript.Env) error { return setUpScript(t, env) },
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"cluster":  changeCluster,
			"exits":    exits,
			"serve":    serve,
			"upstream": changeUpstream,
		},
	})
}

func setUpScript(t *testing.T, env *testscript.Env) error {
	up, err := registrytest.Start(registrytest.Options{Auth: registrytest.Bearer, Network: rig.Loopback{T: t}})
	if err != nil {
		return err
	}
	env.Defer(up.Stop)
	env.Values["upstream"] = up
	env.Values["cluster"] = &scriptCluster{t: t}
	env.Setenv("TEST_LOCAL_ADDRESS", rig.ReservedAddress(t))
	env.Setenv("GORACE", "atexit_sleep_ms=0")
	env.Setenv("LARDER_NO_BUILT_IN_UPSTREAMS", "true")
	env.Setenv("LARDER_UPSTREAM", "up.test="+up.URL)
	return nil
}

// exits CODE COMMAND... runs a command that must end with that status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	var code int
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit status %d, want %s", code, args[0])
	}
}

// changeUpstream is the upstream command. Adding an image sets $DIGEST and $LAYER.
func changeUpstream(ts *testscript.TestScript, _ bool, args []string) {
	up := ts.Value("upstream").(*registrytest.Upstream)
	switch args[0] {
	case "image": // REPO TAG
		image := up.AddImage(args[1], args[2], 1000)
		ts.Setenv("DIGEST", string(image.Digest))
		ts.Setenv("LAYER", string(image.Layers[0].Digest))
	case "bundle": // REPO TAG FILE...
		files := map[string][]byte{}
		for _, name := range args[3:] {
			files[name] = []byte(ts.ReadFile(name))
		}
		layer, err := crane.Layer(files)
		ts.Check(err)
		packed, err := layer.Compressed()
		ts.Check(err)
		content, err := io.ReadAll(packed)
		ts.Check(err)
		up.PutImage(args[1], args[2], "linux/arm64", registrytest.BlobOf(content))
	case "delete": // REPO TAG-OR-DIGEST
		up.Delete(args[1], args[2])
	case "private": // REPO
		up.SetAccount("me", "pw", args[1])
	case "corrupt": // DIGEST
		up.Inject(registrytest.Fault{Match: registrytest.Match{Path: args[1]}, CorruptAt: 1})
	case "stall": // DIGEST
		up.Inject(registrytest.Fault{Match: registrytest.Match{Path: args[1]}, StallAt: 1})
	case "stop":
		up.Stop()
	default:
		ts.Fatalf("unknown: upstream %s", strings.Join(args, " "))
	}
}

// changeCluster is the cluster command. Starting one sets $SERVER_CONFIG, and $USER_CONFIG, whose user is the admin.
func changeCluster(ts *testscript.TestScript, _ bool, args []string) {
	shared := ts.Value("cluster").(*scriptCluster)
	switch args[0] {
	case "start": // NAMESPACE-OF-THE-SERVER
		shared.fake = clustertest.Start(shared.t)
		ts.Setenv("SERVER_CONFIG", shared.fake.Kubeconfig(clustertest.Server, args[1]))
		ts.Setenv("USER_CONFIG", shared.fake.Kubeconfig(clustertest.Admin, "team"))
	case "install": // NAMESPACE NAME ADDRESS
		shared.fake.Add(clustertest.Install{Namespace: args[1], Name: args[2], Endpoint: args[3]})
	case "install-old": // NAMESPACE NAME
		shared.fake.Add(clustertest.Install{Namespace: args[1], Name: args[2], Old: true})
	case "issued": // ACCOUNT...
		if issued := shared.fake.Issued(); !slices.Equal(issued, args[1:]) {
			ts.Fatalf("tokens were issued for %v", issued)
		}
	case "stop":
		shared.fake.Stop()
	default:
		ts.Fatalf("unknown: cluster %s", strings.Join(args, " "))
	}
}

// scriptCluster holds the cluster of a script, once that has started one.
type scriptCluster struct {
	t    *testing.T
	fake *clustertest.Cluster
}

// serve FLAG... starts a server with an empty cache, which later commands then call.
func serve(ts *testscript.TestScript, _ bool, args []string) {
	var settings server.Settings
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	settings.AddFlags(flags)
	command := rig.ServeCommand(ts.MkAbs(rand.Text()), "--upstream="+ts.Getenv("LARDER_UPSTREAM"))
	config := flags.String(server.ConfigFlag, "", "")
	ts.Check(flags.Parse(append(command[2:], args...)))
	if *config != "" {
		*config = ts.MkAbs(*config)
		sections, err := server.Resolve(flags, nil)
		ts.Check(err)
		settings.Sections = sections
	}
	if settings.AdminTokenFile != "" {
		settings.AdminTokenFile = ts.MkAbs(settings.AdminTokenFile)
	}

	for i, path := range settings.WarmFiles {
		settings.WarmFiles[i] = ts.MkAbs(path)
	}

	ctx, stop := context.WithCancel(context.Background())
	s, err := server.New(ctx, settings, io.Discard)
	ts.Defer(stop)
	ts.Check(err)
	ended := make(chan error)
	go func() { ended <- s.Run(ctx) }()
	ts.Defer(func() {
		stop()
		<-ended
	})
	ts.Setenv("LARDER_SERVER", s.AdminAddress())
}
