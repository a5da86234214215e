package cluster

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// What the chart puts on the admin Service of an install.
const (
	serviceSelector  = "app.kubernetes.io/name=larder,app.kubernetes.io/component=admin"
	serviceSuffix    = "-admin"
	portAnnotation   = "larder.dev/api-port"
	readerAnnotation = "larder.dev/reader-account"
	adminAnnotation  = "larder.dev/admin-account"
)

const usualNamespace = "larder"

var (
	services    = schema.GroupVersionResource{Version: "v1", Resource: "services"}
	portPattern = regexp.MustCompile(`^(https?):([a-z0-9-]+)$`)
)

// Install is one release of Larder in a cluster.
type Install struct {
	cluster         *Cluster
	namespace, name string
	// proxyName is the Service as the proxy names it: SCHEME:SERVICE:PORT.
	proxyName string
	accounts  map[Role]string
}

func (i Install) String() string {
	return fmt.Sprintf("the install %q in the namespace %q of %s", i.name, i.namespace, i.cluster)
}

// Find looks in the namespace of the options. If they name none, it looks in the context's,
// then in larder, and then in all. role is for the error that says what the user lacks.
func (c *Cluster) Find(ctx context.Context, role Role) (Install, error) {
	labelled := metav1.ListOptions{LabelSelector: serviceSelector}
	var searched, forbidden []string
	for _, namespace := range c.namespacesToSearch() {
		list, err := c.objects.Resource(services).Namespace(namespace).List(ctx, labelled)
		switch {
		case apierrors.IsForbidden(err):
			forbidden = append(forbidden, describeNamespace(namespace))
		case err != nil:
			return Install{}, c.explain(err, c.String(), "")
		case len(list.Items) == 1:
			return c.installOf(list.Items[0])
		case len(list.Items) > 1:
			return Install{}, c.severalInstalls(list.Items)
		case namespace == metav1.NamespaceAll:
			return Install{}, fmt.Errorf("%s has no Larder in any namespace; name a server with --server", c)
		default:
			searched = append(searched, describeNamespace(namespace))
		}
	}
	return Install{}, c.notFound(searched, forbidden, role)
}

func (c *Cluster) namespacesToSearch() []string {
	if c.options.Namespace != "" {
		return []string{c.options.Namespace}
	}
	return slices.Compact([]string{c.contextNamespace, usualNamespace, metav1.NamespaceAll})
}

func describeNamespace(namespace string) string {
	if namespace == metav1.NamespaceAll {
		return "all namespaces"
	}
	return fmt.Sprintf("the namespace %q", namespace)
}

func (c *Cluster) notFound(searched, forbidden []string, role Role) error {
	var findings []string
	if len(searched) > 0 {
		findings = append(findings, "there is none in "+strings.Join(searched, " or "))
	}
	if len(forbidden) > 0 {
		findings = append(findings, "you may not list Services in "+strings.Join(forbidden, " or "))
	}
	advice := "-n names the namespace of the install"
	if len(forbidden) > 0 {
		advice += fmt.Sprintf(", where this needs the Role NAME-%s (larder-%[1]s for an install named larder)", role)
	}
	return refusedf("found no Larder in %s: %s; %s", c, strings.Join(findings, ", and "), advice)
}

func (c *Cluster) severalInstalls(found []unstructured.Unstructured) error {
	var names []string
	for _, service := range found {
		names = append(names, service.GetNamespace()+"/"+strings.TrimSuffix(service.GetName(), serviceSuffix))
	}
	slices.Sort(names)
	const advice = "choose one with -n, or with --server if they share a namespace"
	return fmt.Errorf("%s has several installs of Larder: %s; %s", c, strings.Join(names, ", "), advice)
}

func (c *Cluster) installOf(service unstructured.Unstructured) (Install, error) {
	annotations := service.GetAnnotations()
	install := Install{
		cluster:   c,
		namespace: service.GetNamespace(),
		name:      strings.TrimSuffix(service.GetName(), serviceSuffix),
		accounts:  map[Role]string{Reader: annotations[readerAnnotation], Admin: annotations[adminAnnotation]},
	}
	apiPort := annotations[portAnnotation]
	if apiPort == "" || install.accounts[Reader] == "" || install.accounts[Admin] == "" {
		return Install{}, fmt.Errorf("%s is an older release, which cannot be reached through Kubernetes; "+
			"upgrade it, or forward its admin port and give --server and --token-file", install)
	}
	parts := portPattern.FindStringSubmatch(apiPort)
	if parts == nil {
		return Install{}, fmt.Errorf("%s has the annotation %s: %q, which is not http:PORT or https:PORT",
			install, portAnnotation, apiPort)
	}
	scheme, port := parts[1], parts[2]
	install.proxyName = scheme + ":" + service.GetName() + ":" + port
	return install, nil
}
