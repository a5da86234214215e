package kube

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// Larder may only get Secrets and service accounts by name, so it reads them again to notice a change.
const (
	rereadEvery = 10 * time.Second
	// A secret that only public images have can only matter by being malformed, and is read in every so-manieth round.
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
	// A secret or an account is needed if it goes with an image that is private, or is not held.
	neededSecrets, neededAccounts map[k8s.Name]bool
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

func mayNeedLogin(image warmers.ImageStatus) bool {
	return image.Private || image.State != warmers.Warm
}

// chooseSecrets tells the watch which secrets the lists have now.
func (c *Controller) chooseSecrets(statuses map[warmers.Key]warmers.Status) {
	chosen := &chosenSecrets{
		lists:          map[k8s.Name][]warmers.Key{},
		neededSecrets:  map[k8s.Name]bool{},
		neededAccounts: map[k8s.Name]bool{},
	}
	secretsOf := map[warmers.Key][]string{c.ownList(): c.ownSecrets}
	declarations, _ := c.declarations()
	for _, d := range declarations {
		secretsOf[d.key] = d.spec.PullSecrets
	}
	for _, p := range c.pullers {
		for _, m := range p.images {
			key := imageOf{p.group, m.Reference}.key(warmers.FromCluster)
			secretsOf[key] = p.secretNames()
			image, listed := imageStatus(statuses[key], m.Reference)
			if account, used := p.accountWithSecrets(); used && p.selected && listed && mayNeedLogin(image) {
				chosen.neededAccounts[account] = true
			}
		}
	}
	for key, names := range secretsOf {
		for _, name := range names {
			secret := k8s.Name{Namespace: key.Namespace, Name: name}
			chosen.lists[secret] = append(chosen.lists[secret], key)
			if slices.ContainsFunc(statuses[key].Images, mayNeedLogin) {
				chosen.neededSecrets[secret] = true
			}
		}
	}
	c.secrets.chosen.Store(chosen)
}

// watchSecrets has a list checked again when one of its secrets changes.
func (c *Controller) watchSecrets() {
	for round := 0; pause.For(c.ctx, c.rereadEvery); round++ {
		chosen := c.secrets.chosen.Load()
		if chosen == nil {
			continue
		}
		// Each memo passes on what has changed.
		for secret := range chosen.lists {
			if chosen.neededSecrets[secret] || round%idleRounds == 0 {
				c.client.PullSecrets.Expire(secret)
				_, _ = c.client.PullSecret(c.ctx, secret)
				c.refreshChanged(chosen)
			}
		}
		for account := range chosen.neededAccounts {
			c.accounts.Expire(account)
			_, _ = c.secretsOf(c.ctx, account)
		}
		c.refreshChanged(chosen)
	}
}

func (c *Controller) refreshChanged(chosen *chosenSecrets) {
	for _, secret := range c.secrets.takeChanges() {
		for _, key := range chosen.lists[secret] {
			c.Log.Info("a pull secret has changed", "secret", secret.String(), "list", key.Name)
			_ = c.lists.Refresh(key) // The list may have gone since.
			c.reportDue.Store(true)
		}
	}
}
