// Package cluster finds an install of Larder through a kubeconfig, and calls its API
// through the API server's service proxy.
package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/go-logr/logr"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"
)

// Options are the flags that kubectl has too. Any may be empty.
type Options struct {
	Kubeconfig string
	Context    string
	// Namespace is that of the install.
	Namespace string
}

func (o Options) loader() clientcmd.ClientConfig {
	klog.SetLogger(logr.Discard()) // The library would log what it also returns.
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.Kubeconfig
	rules.MigrationRules = nil // They would write to the home folder.
	overrides := &clientcmd.ConfigOverrides{CurrentContext: o.Context}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

// HasKubeconfig reports whether there is a kubeconfig. One that cannot be read counts, so that [Open] says why.
func (o Options) HasKubeconfig() bool {
	config, err := o.loader().RawConfig()
	return err != nil || !clientcmdapi.IsConfigEmpty(&config)
}

// Cluster is an API server, as one user sees it.
type Cluster struct {
	// context is the name of the kubeconfig's context. It is empty in a pod that has no kubeconfig.
	context string
	options Options
	// contextNamespace is the default namespace of the context.
	contextNamespace string
	server           *url.URL
	// transport adds the user's credentials.
	transport http.RoundTripper
	objects   *dynamic.DynamicClient
}

// Open reads the kubeconfig by kubectl's rules. It contacts nobody.
func Open(options Options, userAgent string) (*Cluster, error) {
	c, err := open(options, userAgent)
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("there is no kubeconfig with a current context; " +
			"give --kubeconfig or --context, or name the server with --server")
	}
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig cannot be used: %w", err)
	}
	return c, nil
}

func open(options Options, userAgent string) (*Cluster, error) {
	loader := options.loader()
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, err
	}
	config.UserAgent = userAgent
	raw, err := loader.RawConfig()
	if err != nil {
		return nil, err
	}

	c := &Cluster{context: cmp.Or(options.Context, raw.CurrentContext), options: options}
	c.contextNamespace, _, err = loader.Namespace()
	if err != nil {
		return nil, err
	}
	c.server, _, err = rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	c.transport, err = rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	c.objects, err = dynamic.NewForConfigAndClient(config, &http.Client{Transport: c.transport})
	return c, err
}

func (c *Cluster) String() string {
	if c.context == "" {
		return "this pod's cluster"
	}
	return fmt.Sprintf("the context %q", c.context)
}
