package k8s

import (
	"context"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/upstream"
)

// failureLife is short, since a Secret is often applied just after what names it.
const failureLife = 3 * time.Second

// Memo remembers the API's answers for a while, and goes on with the last while the API cannot be reached.
type Memo[T any] struct {
	life    time.Duration
	answers *lru.Cache[string, answer[T]]
}

type answer[T any] struct {
	value T
	err   error
	until time.Time
}

// NewMemo returns one whose answers last for life.
func NewMemo[T any](life time.Duration) *Memo[T] {
	answers := bounded.NewLRU[string, answer[T]](10_000)
	return &Memo[T]{life: life, answers: answers}
}

// Get asks only if it has no recent answer.
func (m *Memo[T]) Get(key string, ask func() (T, error)) (T, error) {
	last, known := m.answers.Get(key)
	if time.Now().Before(last.until) {
		return last.value, last.err
	}
	next := answer[T]{until: time.Now().Add(m.life)}
	next.value, next.err = ask()
	if next.err != nil && !apierrors.IsForbidden(next.err) {
		next.until = time.Now().Add(failureLife)
		if known && !apierrors.IsNotFound(next.err) {
			next.value, next.err = last.value, last.err
		}
	}
	m.answers.Add(key, next)
	return next.value, next.err
}

// Keyring reads pull secrets, each by its name. With an error, it still has those that it could read.
func (c *Client) Keyring(ctx context.Context, namespace string, names []string) (upstream.Keyring, error) {
	var configs [][]byte
	var failure error
	for _, name := range names {
		config, err := c.secrets.Get(namespace+"/"+name, func() ([]byte, error) {
			return c.dockerConfig(ctx, namespace, name)
		})
		configs = append(configs, config)
		if err != nil {
			failure = fmt.Errorf("the pull secret %s cannot be read: %w", name, err)
		}
	}
	return upstream.PullSecrets(configs), failure
}

func (c *Client) dockerConfig(ctx context.Context, namespace, name string) ([]byte, error) {
	secret, err := Get[corev1.Secret](ctx, c, Secrets, namespace, name)
	if old := secret.Data[corev1.DockerConfigKey]; old != nil {
		return fmt.Appendf(nil, `{"auths": %s}`, old), nil
	}
	if err == nil && secret.Data[corev1.DockerConfigJsonKey] == nil {
		err = apierrors.NewNotFound(schema.GroupResource{Resource: "key"}, corev1.DockerConfigJsonKey)
	}
	return secret.Data[corev1.DockerConfigJsonKey], err
}
