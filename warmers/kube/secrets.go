package kube

import (
	"cmp"
	"hash/crc32"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/preflight"
)

// Larder may only get Secrets and service accounts by name, so it reads them again to notice a change.
const (
	rereadEvery = 10 * time.Second
	// One that no image needs at present is read once in this many rounds.
	idleRounds = 30
)

// secretWatch knows which pull secrets and service accounts matter, and which secrets have changed.
type secretWatch struct {
	chosen atomic.Pointer[chosenSecrets]

	mu      sync.Mutex
	changed []k8s.Name
}

type chosenSecrets struct {
	lists map[k8s.Name][]warmers.Key
	// A secret is needed if it goes with an image that is private, or has failed.
	neededSecrets map[k8s.Name]bool
	// accounts are all that workloads use. One is true if an image of its workloads takes a login, or may.
	accounts map[k8s.Name]bool
}

func (w *secretWatch) current() *chosenSecrets { return cmp.Or(w.chosen.Load(), new(chosenSecrets)) }

// hasIdleTurn spreads the objects that are not needed over the rounds.
func hasIdleTurn(name k8s.Name, round int) bool {
	return int(crc32.ChecksumIEEE([]byte(name.String()))%idleRounds) == round%idleRounds
}

func (w *secretWatch) noteChange(secret k8s.Name) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changed = append(w.changed, secret)
}

func (w *secretWatch) takeChanges() []k8s.Name {
	w.mu.Lock()
	defer w.mu.Unlock()
	changed := w.changed
	w.changed = nil
	return changed
}

func privateOrFailed(image warmers.ImageStatus) bool {
	return image.Private || image.State == warmers.Failed
}

// mayTakeLogin counts a missing manifest too, since some registries hide a private image behind 404.
func mayTakeLogin(image warmers.ImageStatus) bool {
	return image.Private || image.Verdict == preflight.Denied || image.Verdict == preflight.ManifestUnknown
}

// declaredSecrets gives the pull secrets of each list from the cluster that is not a discovered one.
func (c *Controller) declaredSecrets() map[warmers.Key][]string {
	secrets := map[warmers.Key][]string{c.ownList(): c.ownSecrets}
	declarations, _ := c.declarations()
	for _, d := range declarations {
		secrets[d.key] = d.spec.PullSecrets
	}
	return secrets
}

// chooseSecrets tells the watch which secrets the lists have now.
func (c *Controller) chooseSecrets(statuses map[warmers.Key]warmers.Status) {
	chosen := &chosenSecrets{
		lists:         map[k8s.Name][]warmers.Key{},
		neededSecrets: map[k8s.Name]bool{},
		accounts:      map[k8s.Name]bool{},
	}
	secretsOf := c.declaredSecrets()
	for _, p := range c.pullers {
		for _, m := range p.images {
			key := imageOf{p.group, m.Reference}.key(warmers.FromCluster)
			secretsOf[key] = p.secretNames()
			image, _ := imageStatus(statuses[key], m.Reference)
			if account, used := p.accountWithSecrets(); used {
				chosen.accounts[account] = chosen.accounts[account] || mayTakeLogin(image)
			}
		}
	}
	for key, names := range secretsOf {
		for _, name := range names {
			secret := k8s.Name{Namespace: key.Namespace, Name: name}
			chosen.lists[secret] = append(chosen.lists[secret], key)
			if list := statuses[key]; list.State == warmers.Failed || slices.ContainsFunc(list.Images, privateOrFailed) {
				chosen.neededSecrets[secret] = true
			}
		}
	}
	c.secrets.chosen.Store(chosen)
}

// watchSecrets has a list checked again when one of its secrets changes.
func (c *Controller) watchSecrets() {
	for round := 0; pause.For(c.ctx, c.rereadEvery); round++ {
		chosen := c.secrets.current()
		for secret := range chosen.lists {
			isNew := !c.client.PullSecrets.Has(secret)
			if isNew || chosen.neededSecrets[secret] || hasIdleTurn(secret, round) {
				c.client.PullSecrets.Expire(secret)
				_, _ = c.client.PullSecret(c.ctx, secret) // The memo passes on a change.
				c.refreshChanged(chosen)
			}
			if isNew { // It may be malformed.
				c.reportSoon()
			}
		}
		c.refreshChanged(chosen)
	}
}

func (c *Controller) refreshChanged(chosen *chosenSecrets) {
	for _, secret := range c.secrets.takeChanges() {
		for _, key := range chosen.lists[secret] {
			c.Log.Info("a pull secret has changed", "secret", secret.String(), "list", key.Name)
			_ = c.lists.Refresh(key) // The list may have gone since.
			c.reportSoon()
		}
	}
}
