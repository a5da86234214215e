package kube

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

const (
	tokenKey        = "token"
	certificateLife = 20 * 365 * 24 * time.Hour
	upkeepEvery     = 5 * time.Second
)

var webhookConfigurations = k8s.Resource{
	Group:    "admissionregistration.k8s.io",
	Version:  "v1",
	Resource: "validatingwebhookconfigurations",
}

// Generated is an admin token and a webhook certificate. They are made at run time, and
// kept in a Secret that all replicas share.
type Generated struct {
	*Controller
	secret, service, configuration string
	token                          atomic.Pointer[string]
	certificate                    atomic.Pointer[tls.Certificate]
}

// Generate keeps the Secret. If configuration is set, it keeps that webhook
// configuration trusting the certificate, which is for the named Service.
func (c *Controller) Generate(secret, service, configuration string) *Generated {
	g := &Generated{Controller: c, secret: secret, service: service, configuration: configuration}
	c.running.GoRestarting(c.ctx, func() {
		var last string
		for wait := time.Duration(0); pause.For(c.ctx, wait); wait = c.upkeepEvery {
			if err := g.keep(); err != nil && err.Error() != last && c.ctx.Err() == nil {
				last = err.Error()
				c.Log.Error("the generated token and certificate cannot be kept", "secret", secret, "cause", err)
			}
		}
	})
	return g
}

var errNotGenerated = errors.New("the generated Secret has not been read yet")

// Token returns the admin API's token.
func (g *Generated) Token() (string, error) {
	if token := g.token.Load(); token != nil && *token != "" {
		return *token, nil
	}
	return "", errNotGenerated
}

// Certificate is for [tls.Config.GetCertificate].
func (g *Generated) Certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if certificate := g.certificate.Load(); certificate != nil {
		return certificate, nil
	}
	return nil, errNotGenerated
}

func (g *Generated) keep() error {
	secret, err := k8s.Get[corev1.Secret](g.ctx, g.client, k8s.Secrets, g.client.Namespace, g.secret)
	if apierrors.IsNotFound(err) {
		err = g.create()
		if err == nil || apierrors.IsAlreadyExists(err) { // Another replica may have been first.
			secret, err = k8s.Get[corev1.Secret](g.ctx, g.client, k8s.Secrets, g.client.Namespace, g.secret)
		}
	}
	if err != nil {
		return err
	}
	g.token.Store(new(strings.TrimSpace(string(secret.Data[tokenKey]))))
	certificate, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return err
	}
	g.certificate.Store(&certificate)
	if g.configuration == "" {
		return nil
	}
	return g.updateCABundles(secret.Data[corev1.TLSCertKey])
}

func (g *Generated) create() error {
	cert, key, err := certutil.GenerateSelfSignedCertKeyWithOptions(certutil.SelfSignedCertKeyOptions{
		Host:   g.service + "." + g.client.Namespace + ".svc",
		MaxAge: certificateLife,
	})
	if err != nil {
		return err
	}
	return k8s.Create(g.ctx, g.client, k8s.Secrets, g.client.Namespace, corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: g.secret},
		Data: map[string][]byte{
			tokenKey:                []byte(rand.Text()),
			corev1.TLSCertKey:       cert,
			corev1.TLSPrivateKeyKey: key,
		},
	})
}

type webhookConfiguration struct {
	Webhooks []struct{ ClientConfig struct{ CABundle []byte } }
}

func (g *Generated) updateCABundles(bundle []byte) error {
	configuration, err := k8s.Get[webhookConfiguration](g.ctx, g.client, webhookConfigurations, "", g.configuration)
	var edits []k8s.Edit
	for i, hook := range configuration.Webhooks {
		if !bytes.Equal(hook.ClientConfig.CABundle, bundle) {
			edits = append(edits, k8s.Set(fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), bundle))
		}
	}
	if len(edits) == 0 {
		return err
	}
	return g.client.Patch(g.ctx, webhookConfigurations, "", g.configuration, edits...)
}
