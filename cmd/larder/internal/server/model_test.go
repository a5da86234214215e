package server

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

var (
	modelSeeds = flag.Uint64("seeds", 1, "seeds that the model test runs for each kind of fleet")
	modelSteps = flag.Int("steps", 80, "steps of each run of the model test")
)

const (
	modelRepos = 5
	// The images fit on a disk of modelDisk. Those of a fleet with an object store do not.
	modelDisk       = 2 * mib
	smallLayer      = 60 << 10
	largeLayer      = 400 << 10
	noSuchList      = "no list"
	armPlatform     = "linux/arm64"
	defaultPlatform = "linux/amd64"
)

var modelLists = []string{"a", "b", "c"}

// TestReadyIsTrueAndNoEditIsLost takes random steps: edits, moving tags, evictions, lost files, restarts, and outages
// of the upstream, Redis and the object store. After each, every list that says ready must pull with
// the upstream off. At the end, every replica must have the last edit that was acknowledged.
func TestReadyIsTrueAndNoEditIsLost(t *testing.T) {
	t.Parallel()
	for seed := range *modelSeeds {
		for _, replicas := range []int{1, 3} {
			for _, objectStore := range []bool{false, true} {
				t.Run(fmt.Sprintf("seed=%d,replicas=%d,objects=%t", seed, replicas, objectStore), func(t *testing.T) {
					t.Parallel()
					newModel(t, seed, replicas, objectStore).run()
				})
			}
		}
	}
}

// model is a fleet, and what its users have been told.
type model struct {
	t      *testing.T
	random *rand.Rand
	up     *registrytest.Upstream
	redis  *miniredis.Miniredis // nil for one replica
	// objects is the folder of the object store, if there is one.
	objects   string
	layerSize int64
	layers    map[string][]oci.Digest // by repository: those of its latest version
	args      []string
	running   []*stack
	stopped   []*stack

	endOutage          func() // nil while the upstream is up
	redisDown          bool
	objectsDown        bool
	steps              []string
	readyLists, edits  int
	possible           map[string][]string // by list: the last acknowledged content, and any unanswered since
	contentsOfRevision map[string]string
}

func newModel(t *testing.T, seed uint64, replicas int, objectStore bool) *model {
	m := &model{
		t:                  t,
		random:             rand.New(rand.NewPCG(seed, uint64(replicas))),
		up:                 rig.Upstream(t, registrytest.Options{}),
		layerSize:          smallLayer,
		layers:             map[string][]oci.Digest{},
		args:               []string{fmt.Sprint("--max-size=", modelDisk), "--tag-ttl=0s", "--pin-grace=0s"},
		possible:           map[string][]string{},
		contentsOfRevision: map[string]string{},
	}
	if objectStore {
		m.objects = filepath.Join(t.TempDir(), "objects")
		m.layerSize = largeLayer
		m.args = append(m.args, volume(m.objects).flag())
	}
	if replicas > 1 {
		var redis string
		m.redis, redis = startRedis(t)
		m.args = append(m.args, redis)
	}
	for range replicas {
		m.running = append(m.running, newStackOn(t, m.up, m.args...).run(t))
	}
	for _, name := range modelLists {
		m.possible[name] = []string{noSuchList}
	}
	for i := range modelRepos {
		m.push(i)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("steps:\n" + strings.Join(m.steps, "\n"))
		}
	})
	return m
}

func (m *model) run() {
	actions := []func(){m.put, m.put, m.put, m.deleteList, m.refresh, m.refresh, m.moveTag, m.moveTag, m.deleteTag}
	actions = append(actions, m.evict, m.evict, m.loseLayer, m.loseLayer, m.restart, m.switchUpstream)
	if m.redis != nil {
		actions = append(actions, m.stopOrStart, m.stopOrStart, m.switchRedis, m.emptyRedis, m.evictFromRedis)
	}
	if m.objects != "" {
		actions = append(actions, m.switchObjectStore)
	}
	for range *modelSteps {
		pick(m, actions)()
		m.checkReadyLists()
		m.mayEndOutage()
	}
	require.Positive(m.t, m.readyLists, "no list was ever ready, so nothing was checked")
	require.Positive(m.t, m.edits, "no edit was ever acknowledged")
	m.t.Logf("%d acknowledged edits; %d ready lists pulled with the upstream off", m.edits, m.readyLists)

	m.endAllOutages()
	for _, name := range modelLists {
		m.checkSettles(name)
	}
	m.checkReadyLists()
}

func pick[T any](m *model, from []T) T { return from[m.random.IntN(len(from))] }

func (m *model) note(step string) { m.steps = append(m.steps, step) }

func repoName(i int) string { return fmt.Sprint("app", i) }

func (m *model) push(repo int) {
	name := repoName(repo)
	amd := m.up.AddImage(name, "", m.layerSize)
	arm := m.up.AddPlatformImage(name, "", armPlatform, m.layerSize)
	m.up.AddIndex(name, "v1", amd, arm)
	m.layers[name] = []oci.Digest{amd.Layers[0].Digest, arm.Layers[0].Digest}
}

func (m *model) put() {
	var images []string
	for _, repo := range m.random.Perm(modelRepos)[:1+m.random.IntN(3)] {
		images = append(images, rig.Host+"/"+repoName(repo)+":v1")
	}
	slices.Sort(images)
	platform := pick(m, []string{defaultPlatform, defaultPlatform, armPlatform})
	query := "?platform=" + platform + "&refresh=" + pick(m, []string{"2s", "1h"})
	m.edit(http.MethodPut, query, strings.Join(images, "\n"), fmt.Sprint([]string{platform}, images))
}

func (m *model) deleteList() { m.edit(http.MethodDelete, "", "", noSuchList) }

func (m *model) edit(method, query, body, content string) {
	name, s := pick(m, modelLists), pick(m, m.running)
	reply := s.asker.Open(method, api.Prefix+"warmlists/"+name+query, body).Finish()
	m.note(fmt.Sprintln(method, name, content, "at", s.AdminAddress(), "->", reply.Status))
	switch reply.Status {
	case http.StatusOK, http.StatusCreated, http.StatusNoContent:
		m.edits++
		m.possible[name] = []string{content}
	case http.StatusServiceUnavailable:
		m.possible[name] = append(m.possible[name], content)
	case http.StatusNotFound, http.StatusInsufficientStorage:
		// Nothing has changed.
	default:
		require.Fail(m.t, "unexpected answer", "%d %s", reply.Status, reply.Body)
	}
}

func (m *model) refresh() {
	name := pick(m, modelLists)
	m.note("refresh " + name)
	pick(m, m.running).asker.Open(http.MethodPost, api.Prefix+"warmlists/"+name+"/refresh", "").Finish()
}

func (m *model) moveTag() {
	repo := m.random.IntN(modelRepos)
	m.note("move the tag of " + repoName(repo))
	m.push(repo)
	// A node that pulls now makes the mirror learn of the new version before any list does.
	pick(m, m.running).puller.Get(rig.ManifestPath(repoName(repo), "v1"))
}

func (m *model) deleteTag() {
	repo := repoName(m.random.IntN(modelRepos))
	m.note("delete the tag of " + repo)
	m.up.Delete(repo, "v1")
}

// evict pulls more than a disk holds.
func (m *model) evict() {
	s := pick(m, m.running)
	m.note("evict at " + s.AdminAddress())
	for range 8 {
		s.puller.Get(rig.BlobPath("churn", m.up.AddBlob("churn", modelDisk/8).Digest))
	}
}

// loseLayer removes the files of a repository's layers from one disk. A node's pull in an outage then finds that out.
func (m *model) loseLayer() {
	s, repo := pick(m, m.running), repoName(m.random.IntN(modelRepos))
	m.note("lose the layers of " + repo + " at " + s.AdminAddress())
	defer m.up.Inject(fault{Status: http.StatusServiceUnavailable})()
	for _, d := range m.layers[repo] {
		require.NoError(m.t, os.RemoveAll(filepath.Join(s.settings.DataDir, "blobs", "sha256", d.Encoded())))
		s.puller.Get(rig.BlobPath(repo, d))
	}
}

func (m *model) restart() {
	m.stop()
	m.start()
}

func (m *model) stopOrStart() {
	if len(m.running) > 1 && m.random.IntN(2) == 0 {
		m.stop()
	} else if len(m.stopped) > 0 {
		m.start()
	}
}

func (m *model) stop() {
	i := m.random.IntN(len(m.running))
	s := m.running[i]
	m.note("stop " + s.AdminAddress())
	s.stop()
	m.running = slices.Delete(m.running, i, i+1)
	m.stopped = append(m.stopped, s)
}

// start brings back the replica that has been away longest.
func (m *model) start() {
	// A server that starts makes a missing folder anew. A real volume would keep its pod from starting.
	if m.objectsDown {
		m.switchObjectStore()
	}
	old := m.stopped[0]
	m.stopped = m.stopped[1:]
	s := newStackOn(m.t, m.up, append(slices.Clone(m.args), "--data-dir="+old.settings.DataDir)...).run(m.t)
	m.note("start " + old.AdminAddress() + " as " + s.AdminAddress())
	m.running = append(m.running, s)
}

func (m *model) switchUpstream() {
	m.note(fmt.Sprint("upstream down: ", m.endOutage == nil))
	if m.endOutage == nil {
		m.endOutage = m.up.Inject(fault{Status: http.StatusServiceUnavailable})
		return
	}
	m.endOutage()
	m.endOutage = nil
}

func (m *model) switchRedis() {
	m.redisDown = !m.redisDown
	m.note(fmt.Sprint("Redis down: ", m.redisDown))
	if m.redisDown {
		m.redis.SetError("ERR this is an outage")
		return
	}
	m.redis.SetError("")
	for _, s := range m.running {
		rig.Eventually(m.t, "Redis is back", func() bool { return s.metric("larder_redis_up") == 1 })
	}
}

func (m *model) emptyRedis() {
	m.note("empty Redis")
	m.redis.FlushAll()
}

func (m *model) evictFromRedis() {
	key := pick(m, []string{"lists:stamps", "lists:bodies", "versions", "members"})
	m.note("evict " + key + " from Redis")
	m.redis.Del("{larder}:1:" + key)
}

func (m *model) switchObjectStore() {
	m.objectsDown = !m.objectsDown
	m.note(fmt.Sprint("object store down: ", m.objectsDown))
	if m.objectsDown {
		require.NoError(m.t, os.Rename(m.objects, m.objects+".away"))
		return
	}
	// A write that was under way when the folder went may have begun a new one.
	rig.Eventually(m.t, "the folder is back", func() bool {
		return os.RemoveAll(m.objects) == nil && os.Rename(m.objects+".away", m.objects) == nil
	})
}

// mayEndOutage keeps short the outages in which no edit is taken or no image is fetched.
func (m *model) mayEndOutage() {
	if m.random.IntN(5) > 0 {
		return
	}
	if m.redisDown {
		m.switchRedis()
	} else if m.endOutage != nil {
		m.switchUpstream()
	}
}

func (m *model) endAllOutages() {
	if m.endOutage != nil {
		m.switchUpstream()
	}
	if m.objectsDown {
		m.switchObjectStore()
	}
	if m.redisDown {
		m.switchRedis()
	}
	for len(m.stopped) > 0 {
		m.start()
	}
	for repo := range modelRepos {
		m.push(repo)
	}
}

// read returns a list as a replica reports it, and checks that its revision has never named another content.
func (m *model) read(s *stack, name, query string) (status warmers.Status, content string) {
	status = s.peek(name + query)
	if status.Name == "" {
		return status, noSuchList
	}
	var images []string
	for _, image := range status.Images {
		images = append(images, image.Reference)
	}
	content = fmt.Sprint(status.Platforms, images)
	revision := fmt.Sprint(name, " at revision ", status.Revision)
	if earlier, seen := m.contentsOfRevision[revision]; seen {
		require.Equal(m.t, earlier, content, revision)
	}
	m.contentsOfRevision[revision] = content
	return status, content
}

func (m *model) checkReadyLists() {
	// The short wait lets some steps find the work done, and others find it under way.
	s := pick(m, m.running)
	wait := pick(m, []string{"?wait=0s", "?wait=200ms"})
	for _, name := range modelLists {
		if status, _ := m.read(s, name, wait); status.State == warmers.Ready {
			m.checkPulls(s, status)
		}
	}
}

func (m *model) checkPulls(s *stack, ready warmers.Status) {
	defer m.up.Inject(fault{Status: http.StatusServiceUnavailable})()
	for _, image := range ready.Images {
		ref, err := oci.ParseReference(image.Reference)
		require.NoError(m.t, err)
		if err := pull(s.puller, ref, ready.Platforms[0]); err != nil {
			// Work goes on during the pull, so the list may have changed since. It must then say so.
			now, _ := m.read(s, ready.Name, "")
			require.NotEqual(m.t, heldVersions(ready), heldVersions(now), "%s at %s is ready, but %v\n%s",
				ready.Name, s.AdminAddress(), err, s.logs)
			return
		}
	}
	m.readyLists++
}

func heldVersions(status warmers.Status) string {
	var digests []oci.Digest
	for _, image := range status.Images {
		digests = append(digests, image.HeldDigest)
	}
	return fmt.Sprint(status.State, status.Revision, digests)
}

// pull fetches one platform of whatever a tag gives.
func pull(client rig.Client, ref oci.Reference, platform string) error {
	repo := ref.Repo.Name
	index, err := pullManifest(client, repo, ref.Tag)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(index.Manifests, func(entry oci.Descriptor) bool {
		return oci.PlatformOf(*entry.Platform).String() == platform
	})
	image, err := pullManifest(client, repo, string(index.Manifests[i].Digest))
	if err != nil {
		return err
	}
	for _, blob := range image.Blobs() {
		reply := client.Get(rig.BlobPath(repo, blob.Digest))
		if oci.DigestOf(reply.Body) != blob.Digest {
			return fmt.Errorf("blob %s of %s: %d %.200q", blob.Digest, repo, reply.Status, reply.Body)
		}
	}
	return nil
}

func pullManifest(client rig.Client, repo, target string) (oci.Links, error) {
	reply := client.Get(rig.ManifestPath(repo, target))
	if reply.Status != http.StatusOK || !json.Valid(reply.Body) {
		return oci.Links{}, fmt.Errorf("manifest %s of %s: %d %.200q", target, repo, reply.Status, reply.Body)
	}
	return oci.Manifest{Body: reply.Body}.Links()
}

// checkSettles requires that all replicas come to the last acknowledged edit of a list, and that it becomes ready.
func (m *model) checkSettles(name string) {
	var agreed string
	rig.Eventually(m.t, "the replicas agree on "+name, func() bool {
		contents := map[string]bool{}
		for _, s := range m.running {
			_, content := m.read(s, name, "")
			contents[content] = true
		}
		agreed = slices.Collect(maps.Keys(contents))[0]
		return len(contents) == 1
	})
	require.Contains(m.t, m.possible[name], agreed, "an acknowledged edit of %s was lost", name)
	if agreed == noSuchList {
		return
	}
	s := m.running[0]
	s.refresh(m.t, name)
	rig.Eventually(m.t, name+" is ready", func() bool { return s.peek(name).State == warmers.Ready })
}
