package kube

import (
	"fmt"
	"hash/crc32"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// shards is the number of lists over which the images that need no secret are spread, to keep each list small.
// It is part of the lists' names, which are stored, so it must not change.
const shards = 16

// group is the way in which a workload pulls. Workloads of one group share lists.
type group struct {
	namespace          string // empty unless there are secrets
	secrets, platforms string // joined by commas
}

// imageOf is an image as one group pulls it.
type imageOf struct {
	group
	reference string
}

// accountSecrets gives the pull secrets of a service account.
type accountSecrets func(account k8s.Name) ([]string, error)

// groupOf fails if the API could not say which secrets the workload's service account has.
func groupOf(w *workload, platforms []string, secretsOf accountSecrets) (g group, err error) {
	g = group{platforms: strings.Join(platforms, ",")}
	secrets := w.secrets
	if account, used := w.accountWithSecrets(); used {
		secrets, err = secretsOf(account)
	}
	// Admission may have given the pods more.
	for _, ofPod := range w.podSecrets {
		if err == nil && containsAll(ofPod, secrets) {
			secrets = ofPod
		}
	}
	if len(secrets) > 0 {
		g.namespace = w.object.Namespace
		g.secrets = strings.Join(secrets, ",")
	}
	return g, err
}

func containsAll(all, some []string) bool {
	return !slices.ContainsFunc(some, func(name string) bool { return !slices.Contains(all, name) })
}

// accountWithSecrets returns the service account whose secrets a workload's pods will get. They get them only
// if they name none, and a Pod has got them already.
func (w *workload) accountWithSecrets() (account k8s.Name, used bool) {
	used = len(w.secrets) == 0 && w.account != "" && w.object.Kind != "Pod"
	return k8s.Name{Namespace: w.object.Namespace, Name: w.account}, used
}

func unreadableAccount(w *workload) string {
	const message = "the service account %s cannot be read: the namespace %s is not among Larder's secretNamespaces"
	return fmt.Sprintf(message, w.account, w.object.Namespace)
}

func (g group) secretNames() []string {
	return strings.FieldsFunc(g.secrets, func(r rune) bool { return r == ',' })
}

func (i imageOf) key(source string) warmers.Key {
	name := discoveredPrefix + strings.ReplaceAll(i.platforms, "/", "-") + ":"
	name += i.secrets
	if i.secrets == "" {
		name += strconv.Itoa(int(crc32.ChecksumIEEE([]byte(i.reference)) % shards))
	}
	return warmers.Key{Source: source, Namespace: i.namespace, Name: name}
}

func (c *Controller) listsOf(source string, images iter.Seq[imageOf]) map[warmers.Key]warmers.Spec {
	lists := map[warmers.Key]warmers.Spec{}
	byReference := func(a, b imageOf) int { return strings.Compare(a.reference, b.reference) }
	for _, image := range slices.SortedFunc(images, byReference) {
		key := image.key(source)
		lists[key] = warmers.Spec{
			Images:      append(lists[key].Images, imagelist.Image{Reference: image.reference}),
			Discovered:  true,
			Platforms:   strings.Split(image.platforms, ","),
			PullSecrets: image.secretNames(),
			Refresh:     c.Refresh.String(),
		}
	}
	return lists
}
