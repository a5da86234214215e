package cluster

import (
	"context"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// tokenLife is the shortest that Kubernetes allows.
	tokenLife  = 10 * time.Minute
	renewAfter = tokenLife / 2
)

var serviceAccounts = schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}

// tokenSource keeps a valid token of one of an install's accounts.
type tokenSource struct {
	install Install
	role    Role

	mu      sync.Mutex
	token   string
	renewAt time.Time
}

func (s *tokenSource) get(ctx context.Context) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now().Round(0) // The monotonic clock stops while a laptop sleeps.
	if now.Before(s.renewAt) {
		return s.token, nil
	}
	token, err := s.request(ctx)
	if err != nil {
		return "", s.install.explain(err, s.role)
	}
	s.token = token
	s.renewAt = now.Add(renewAfter)
	return token, nil
}

func (s *tokenSource) request(ctx context.Context) (string, error) {
	request, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&authenticationv1.TokenRequest{
		TypeMeta:   metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenRequest"},
		ObjectMeta: metav1.ObjectMeta{Name: s.install.accounts[s.role]},
		Spec:       authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLife.Seconds()))},
	})
	if err != nil {
		return "", err
	}
	accounts := s.install.cluster.objects.Resource(serviceAccounts).Namespace(s.install.namespace)
	answer, err := accounts.Create(ctx, &unstructured.Unstructured{Object: request}, metav1.CreateOptions{}, "token")
	if err != nil {
		return "", err
	}
	token, _, err := unstructured.NestedString(answer.Object, "status", "token")
	return token, err
}
