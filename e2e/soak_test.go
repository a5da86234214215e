//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/api"
)

var (
	soakFor  = flag.Duration("soak", 20*time.Second, "how long the soak does damage")
	soakSeed = flag.Uint64("seed", 1, "the soak's seed")
)

const (
	soakLimit  = 40 * mib
	soakImages = 80 // together several times the limit
	soakLists  = 3
	checkEvery = 10 * time.Second
)

// soak is pulls, edits and damage at once. The seed fixes what each does, but not how they interleave.
type soak struct {
	*fleet
	images    []registrytest.Image
	starting  sync.RWMutex // held while a replica starts
	measuring sync.Mutex   // held while a disk is measured, or full
	streams   uint64
	lists     [soakLists]soakList

	pulls, cutShort, edits, kills, restarts, fills, checks atomic.Int64
}

func TestSoak(t *testing.T) {
	for name, n := range map[string]int{"alone": 1, "replicas": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSoak(t, n)
			s.run(2*time.Second, s.pull, s.edit)
			baseline := s.settle(nil)
			for end := time.Now().Add(*soakFor); time.Now().Before(end) && !t.Failed(); s.checkPromises() {
				s.run(checkEvery, s.pull, s.pull, s.pull, s.edit, s.breakUpstream, s.breakMachines)
			}
			// A kill would hide a leak, so the last round has none.
			s.run(max(checkEvery/2, *soakFor/20), s.pull, s.pull, s.pull, s.edit, s.breakUpstream)
			rest := s.settle(baseline)
			t.Logf("seed %d: %d whole responses, %d cut short or refused, %d edits, %d kills, "+
				"%d Redis restarts, %d full disks, %d pulls of pinned images in outages; at rest %v, then %v",
				*soakSeed, s.pulls.Load(), s.cutShort.Load(), s.edits.Load(), s.kills.Load(),
				s.restarts.Load(), s.fills.Load(), s.checks.Load(), baseline, rest)
			require.Greater(t, s.pulls.Load(), s.cutShort.Load())
			require.Positive(t, s.checks.Load())
			require.GreaterOrEqual(t, float64(s.kills.Load()), 10*soakFor.Minutes())
			if *soakFor >= 5*time.Minute {
				require.True(t, s.fills.Load() > 0 && (n == 1 || s.restarts.Load() > 0), "every kind of damage was done")
			}
		})
	}
}

func newSoak(t *testing.T, replicas int) *soak {
	args := []string{
		"--max-size=" + strconv.Itoa(soakLimit),
		"--tag-ttl=1s",
		"--stall-timeout=2s",
		"--pin-grace=5s",
		"--log-level=info",
		"--scrub-interval=20s",
		"--redis-url=",
	}
	if replicas > 1 {
		args = append(args[:len(args)-1], "--object-store=file://"+t.TempDir(), "--object-store-max-size=60MiB")
	}
	s := &soak{fleet: startFleet(t, registrytest.Options{}, 0, args...)}
	random := s.random(0)
	base := s.up.AddBlob("app0", mib)
	for i := range soakImages {
		repo := fmt.Sprint("app", i)
		size := int64(1 + random.IntN(2*mib))
		if i%20 == 19 {
			size = 9 * mib // It is fetched in ranges.
		}
		image := s.up.PutImage(repo, "v1", "linux/amd64", s.up.PutBlob(repo, base), s.up.AddBlob(repo, size))
		s.images = append(s.images, image)
	}
	for range replicas {
		disk := t.TempDir()
		require.NoError(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=64m"))
		t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
		s.add("--data-dir=" + disk + "/data").dir = disk
	}
	return s
}

func (s *soak) random(stream uint64) *mathrand.Rand {
	return mathrand.New(mathrand.NewPCG(*soakSeed, stream))
}

// run repeats each step side by side, and watches the size limit meanwhile.
func (s *soak) run(span time.Duration, steps ...func(*mathrand.Rand)) {
	var all sync.WaitGroup
	end := time.Now().Add(span)
	for _, step := range append(steps, s.checkSize) {
		s.streams++
		random := s.random(s.streams)
		all.Go(func() {
			for time.Now().Before(end) && !s.t.Failed() {
				step(random)
			}
		})
	}
	all.Wait()
}

var soakClient = &http.Client{
	Timeout:   time.Minute,
	Transport: &http.Transport{DisableKeepAlives: true, ResponseHeaderTimeout: 20 * time.Second},
}

// ask gives status 0 for no answer, or one that was cut short, and -1 for a server that hangs.
func ask(method, url, body string, headers ...string) (status int, content []byte) {
	req, _ := http.NewRequestWithContext(context.Background(), method, url, strings.NewReader(body))
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := soakClient.Do(req)
	if os.IsTimeout(err) {
		return -1, nil
	}
	if err != nil {
		return 0, nil
	}
	content, err = io.ReadAll(resp.Body)
	if errors.Join(err, resp.Body.Close()) != nil {
		return 0, nil
	}
	return resp.StatusCode, content
}

// pick returns a replica's addresses, which outlast its restarts.
func (s *soak) pick(random *mathrand.Rand) (pull, admin string) {
	s.starting.RLock()
	defer s.starting.RUnlock()
	r := s.replicas[random.IntN(len(s.replicas))]
	return r.URL, r.Admin.URL + api.Prefix
}

func (s *soak) pull(random *mathrand.Rand) {
	base, _ := s.pick(random)
	i := random.IntN(soakImages)
	repo, image := fmt.Sprint("app", i), s.images[i]
	expect := func(path string, want []byte, headers ...string) {
		status, got := ask(http.MethodGet, base+path, "", headers...)
		switch {
		case !slices.Contains([]int{0, 200, 206, 429, 502, 503, 504}, status):
			s.t.Errorf("%s exists, and got %d: %s", path, status, got)
		case status/100 != 2:
			s.cutShort.Add(1)
			time.Sleep(20 * time.Millisecond)
		case !bytes.Equal(got, want):
			s.t.Errorf("a complete response for %s %v has wrong bytes", path, headers)
		default:
			s.pulls.Add(1)
		}
	}
	expect(rig.ManifestPath(repo, "v1"), image.Body)
	for _, blob := range append([]registrytest.Blob{image.Config}, image.Layers...) {
		from := random.Int64N(blob.Size)
		if random.IntN(4) == 0 {
			expect(rig.BlobPath(repo, blob.Digest), blob.Bytes()[from:], "Range", fmt.Sprintf("bytes=%d-", from))
		} else {
			expect(rig.BlobPath(repo, blob.Digest), blob.Bytes())
		}
	}
	time.Sleep(30 * time.Millisecond)
}

func (s *soak) breakUpstream(random *mathrand.Rand) {
	at := 1 + random.Int64N(mib)
	faults := []fault{
		{Status: 500},
		{Status: 429, RetryAfter: "1"},
		{Hang: true},
		{Delay: 300 * time.Millisecond},
		{StallAt: at},
		{CutAt: at},
		{CorruptAt: at},
		{CorruptAt: 10},
	}
	f := faults[random.IntN(len(faults))]
	f.Every = 1 + random.IntN(6)
	lift := s.up.Inject(f)
	time.Sleep(time.Duration(random.IntN(800)) * time.Millisecond)
	lift()
	s.up.ResetCounts() // Or they would grow without end.
	time.Sleep(time.Duration(random.IntN(800)) * time.Millisecond)
}

func (s *soak) breakMachines(random *mathrand.Rand) {
	nap := func(most int) { time.Sleep(time.Duration(random.IntN(most)) * time.Millisecond) }
	nap(3000)
	r := s.replicas[random.IntN(len(s.replicas))]
	kill := func() {
		s.kill(r)
		nap(200)
	}
	restart := func() {
		s.starting.Lock()
		defer s.starting.Unlock()
		r.start()
	}
	what := random.IntN(10)
	switch {
	case what == 0 && len(s.replicas) > 1:
		s.restarts.Add(1)
		s.redis.Kill()
		nap(2000)
		s.redis = startRedis(s.t, s.redisPort)
	case what <= 2:
		s.fills.Add(1)
		free := s.fillDisk(r)
		nap(2000)
		if what == 2 {
			kill()
			defer restart()
		}
		free()
	default:
		kill()
		restart()
	}
}

func (s *soak) kill(r *replica) {
	s.kills.Add(1)
	r.Kill()
	s.checkLog(r)
}

func (s *soak) checkLog(r *replica) {
	if crash := regexp.MustCompile(`(?s)(panic|fatal error).{0,1000}`).FindString(r.Output.String()); crash != "" {
		s.t.Error(crash)
	}
}

func (s *soak) fillDisk(r *replica) (free func()) {
	s.measuring.Lock()
	_ = os.WriteFile(r.dir+"/filler", make([]byte, 64*mib), 0o600) // It is meant to fail.
	return func() {
		defer s.measuring.Unlock()
		require.NoError(s.t, os.Remove(r.dir+"/filler"))
	}
}

// checkSize asks the file system, which also counts what is deleted but open.
func (s *soak) checkSize(*mathrand.Rand) {
	time.Sleep(10 * time.Millisecond)
	s.measuring.Lock()
	defer s.measuring.Unlock()
	for _, r := range s.replicas {
		var disk syscall.Statfs_t
		err := syscall.Statfs(r.dir, &disk)
		used := int64(disk.Blocks-disk.Bfree) * disk.Bsize
		if err != nil || used > soakLimit {
			s.t.Errorf("the data folder has %d bytes, and its limit is %d: %v", used, soakLimit, err)
		}
	}
}

// resources are a replica's at rest.
type resources struct{ Goroutines, Descriptors, HeapMiB float64 }

// settle waits for each replica to come back near its baseline, with no lists and no upstream.
func (s *soak) settle(baseline []resources) (now []resources) {
	for i := range s.lists {
		rig.Eventually(s.t, "the list is deleted", func() bool {
			status := s.replicas[0].edit(http.MethodDelete, fmt.Sprint("warmlists/", i), "")
			return slices.Contains([]int{http.StatusNoContent, http.StatusNotFound}, status)
		})
		s.lists[i] = soakList{}
	}
	s.up.Stop()
	time.Sleep(2 * time.Second)
	for i, r := range s.replicas {
		var at resources
		rig.Eventually(s.t, fmt.Sprint("replica ", i, " is back at ", baseline), func() bool {
			at = resources{
				Goroutines:  r.Metric("go_goroutines"),
				Descriptors: r.Metric("process_open_fds"),
				HeapMiB:     math.Round(r.Metric("go_memstats_next_gc_bytes") / mib),
			}
			if baseline == nil {
				return true
			}
			// Pools keep a few connections to Redis and the peers.
			return at.Goroutines <= baseline[i].Goroutines+10 &&
				at.Descriptors <= baseline[i].Descriptors+10 &&
				at.HeapMiB <= baseline[i].HeapMiB+8
		})
		require.Positive(s.t, at.Goroutines*at.Descriptors*at.HeapMiB)
		s.checkLog(r)
		now = append(now, at)
	}
	require.NoError(s.t, s.up.Resume())
	return now
}
