package k8s

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/larder/larder/internal/pullsecret"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
)

// PullSecret is what the kubelet makes of a Secret.
type PullSecret struct {
	logins   pullsecret.Config
	unusable error
}

var errWrongType = errors.New("its type is not " + string(corev1.SecretTypeDockerConfigJson) + ", so the kubelet ignores it")

// SecretError says why a pull secret gives no logins.
type SecretError struct {
	Secret Name
	Cause  error
}

func (e *SecretError) Error() string {
	cause := e.Cause.Error()
	switch {
	case e.Forbidden():
		cause = "the namespace " + e.Secret.Namespace + " is not among Larder's secretNamespaces"
	case apierrors.IsNotFound(e.Cause):
		cause = "it does not exist"
	}
	return fmt.Sprintf("the pull secret %s cannot be read: %s", e.Secret.Name, cause)
}

// Forbidden reports whether only Larder cannot read the secret. A node may well pull with it.
func (e *SecretError) Forbidden() bool { return apierrors.IsForbidden(e.Cause) }

// Malformed reports whether the kubelet fails every pull of a pod that names the secret, even of a public image.
func (e *SecretError) Malformed() bool { return errors.Is(e.Cause, pullsecret.ErrMalformed) }

// Keyring reads pull secrets, each by its name. Its error is a [*SecretError]. With one, it
// still has the logins that a node would send.
func (c *Client) Keyring(ctx context.Context, namespace string, names []string) (upstream.Keyring, error) {
	logins, failure := gather(namespace, names, func(name Name) (PullSecret, error) { return c.PullSecret(ctx, name) })
	keyring := func(repo oci.Repo) (found []upstream.Credential) {
		for _, login := range logins.For(repo.Host, repo.Name) {
			found = append(found, upstream.Credential{Username: login.Username, Password: login.Password})
		}
		return found
	}
	if failure != nil {
		return keyring, failure
	}
	return keyring, nil
}

// LastSecretError is the error of [Client.Keyring] as of when each secret was last read. It asks nobody.
func (c *Client) LastSecretError(namespace string, names []string) *SecretError {
	_, failure := gather(namespace, names, c.PullSecrets.Last)
	return failure
}

func gather(namespace string, names []string, read func(Name) (PullSecret, error)) (pullsecret.Keyring, *SecretError) {
	logins := pullsecret.Keyring{}
	var failure *SecretError
	for _, n := range names {
		name := Name{Namespace: namespace, Name: n}
		secret, err := read(name)
		if err == nil {
			err = secret.unusable
		}
		if err == nil {
			logins.Add(secret.logins)
			continue
		}
		failure = &SecretError{Secret: name, Cause: err}
		if failure.Malformed() {
			return nil, failure
		}
	}
	return logins, failure
}

// PullSecret reads one secret, unless it has been read lately.
func (c *Client) PullSecret(ctx context.Context, name Name) (PullSecret, error) {
	return c.PullSecrets.Get(name, func() (PullSecret, error) {
		secret, err := Get[corev1.Secret](ctx, c, Secrets, name.Namespace, name.Name)
		if err != nil {
			return PullSecret{}, err
		}
		logins, unusable := loginsIn(secret)
		return PullSecret{logins: logins, unusable: unusable}, nil
	})
}

// loginsIn relies on the API server, which refuses a Secret of these types without its key.
func loginsIn(secret corev1.Secret) (pullsecret.Config, error) {
	switch secret.Type {
	case corev1.SecretTypeDockerConfigJson:
		return pullsecret.Parse(secret.Data[corev1.DockerConfigJsonKey])
	case corev1.SecretTypeDockercfg:
		return pullsecret.ParseLegacy(secret.Data[corev1.DockerConfigKey])
	}
	return nil, errWrongType
}
