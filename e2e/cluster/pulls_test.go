//go:build e2e

package cluster

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/larder/larder/internal/pause"
)

// keepPulling has each node pull an image and remove it, again and again. A failed pull fails the test.
func keepPulling(t testing.TB, reference string, nodes ...node) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var pulling sync.WaitGroup
	for _, n := range nodes {
		conn, err := grpc.NewClient("unix://"+n.socket(t), grpc.WithTransportCredentials(insecure.NewCredentials()))
		require.NoError(t, err)
		pulling.Go(func() {
			pulls, failures := pullUntilDone(ctx, cri.NewImageServiceClient(conn), reference)
			t.Logf("%s: %d pulls, of which %d failed", n.name(), pulls, len(failures))
			assert.Empty(t, failures, n.name())
			assert.NotZero(t, pulls, n.name())
			assert.NoError(t, conn.Close())
		})
	}
	return sync.OnceFunc(func() {
		cancel()
		pulling.Wait()
	})
}

func pullUntilDone(ctx context.Context, images cri.ImageServiceClient, reference string) (pulls int, failures []string) {
	spec := &cri.ImageSpec{Image: reference}
	for pause.For(ctx, 200*time.Millisecond) {
		call, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		_, err := images.PullImage(call, &cri.PullImageRequest{Image: spec})
		if err == nil {
			_, err = images.RemoveImage(call, &cri.RemoveImageRequest{Image: spec})
		}
		cancel()
		pulls++
		if err != nil {
			failures = append(failures, time.Now().Format(time.TimeOnly)+" "+err.Error())
		}
	}
	return pulls, failures
}
