package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// currentSecretsOf asks the API about an account that has not been read lately.
func (c *Controller) currentSecretsOf(ctx context.Context) accountSecrets {
	return func(name k8s.Name) ([]string, error) {
		return noneIfMissing(c.accounts.Get(name, func() ([]string, error) {
			account, err := k8s.Get[corev1.ServiceAccount](ctx, c.client, k8s.ServiceAccounts, name.Namespace, name.Name)
			return namesOf(account.ImagePullSecrets), err
		}))
	}
}

// lastSecretsOf asks the API only about a new account, so that the loop does not wait for thousands.
func (c *Controller) lastSecretsOf(name k8s.Name) ([]string, error) {
	if c.accounts.Has(name) {
		return noneIfMissing(c.accounts.Last(name))
	}
	return c.currentSecretsOf(c.ctx)(name)
}

func noneIfMissing(secrets []string, err error) ([]string, error) {
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return secrets, err
}

// watchAccounts keeps the answers of lastSecretsOf current.
func (c *Controller) watchAccounts() {
	for round := 0; pause.For(c.ctx, c.rereadEvery); round++ {
		for account, needed := range c.secrets.current().accounts {
			_, err := c.accounts.Last(account)
			unanswered := err != nil && !apierrors.IsForbidden(err)
			if needed || unanswered || hasIdleTurn(account, round) {
				c.accounts.Expire(account)
				_, _ = c.currentSecretsOf(c.ctx)(account) // The memo passes on a change.
			}
		}
	}
}
