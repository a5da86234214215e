// Demo shows Larder with no network: it warms a list with one dead digest from
// a local upstream, stops that upstream, and pulls. Its argument is the larder binary.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/larder/larder/internal/child"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

func main() {
	if err := run(context.Background(), os.Args[len(os.Args)-1]); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, larder string) error {
	up, err := registrytest.Start(registrytest.Options{Auth: registrytest.Bearer, Bandwidth: 32 << 20})
	if err != nil {
		return err
	}
	defer up.Stop()
	amd := up.AddImage("shop/web", "", 30<<20, 4<<20)
	arm := up.AddPlatformImage("shop/web", "", "linux/arm64", 1<<20)
	up.AddIndex("shop/web", "v1", amd, arm)
	up.AddImage("shop/db", "16", 20<<20)
	valid := []string{"demo.test/shop/web:v1", "demo.test/shop/db:16"}
	dead := "demo.test/shop/operator@" + string(oci.DigestOf([]byte("deleted")))

	server, err := child.Serve(ctx, larder, "--no-built-in-upstreams", "--tag-ttl=0s", "--upstream=demo.test="+up.URL)
	if err != nil {
		return err
	}
	defer server.Stop()

	fmt.Println("== Warming a list of three images. One digest no longer exists upstream.")
	warm := exec.CommandContext(ctx, larder, "warm", "shop", "-", "--server", server.AdminURL)
	warm.Stdin = strings.NewReader(strings.Join(append(valid, dead), "\n"))
	warm.Stdout = os.Stdout
	warm.Stderr = os.Stderr
	err = warm.Run()
	if warm.ProcessState.ExitCode() != 1 {
		return errors.Join(errors.New("larder warm should have found a broken image"), err)
	}

	fmt.Println("\n== Stopping the upstream, and pulling through Larder.")
	up.Stop()
	for _, reference := range valid {
		size, err := pullImage(ctx, strings.TrimPrefix(server.URL, "http://")+"/"+reference)
		if err != nil {
			return err
		}
		fmt.Printf("pulled %s: %d MiB, every digest verified\n", reference, size>>20)
	}
	return nil
}

func pullImage(ctx context.Context, reference string) (size int64, err error) {
	ref, err := name.ParseReference(reference, name.Insecure)
	if err != nil {
		return 0, err
	}
	image, err := remote.Image(ref, remote.WithContext(ctx))
	if err != nil {
		return 0, err
	}
	layers, err := image.Layers()
	for _, layer := range layers {
		body, err := layer.Compressed()
		if err != nil {
			return 0, err
		}
		n, err := io.Copy(io.Discard, body)
		if err := errors.Join(err, body.Close()); err != nil {
			return 0, err
		}
		size += n
	}
	return size, err
}
