package bucket

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// vendor is what the scheme of a URL stands for.
type vendor struct {
	options []string
	// keys says where a login goes.
	keys    string
	connect func(context.Context, location) (service, error)
}

var vendors = map[string]vendor{
	"s3":     {[]string{"endpoint", "path-style", "region"}, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", newS3},
	"azblob": {[]string{"account", "endpoint"}, azureKeyVariable, newAzure},
	"gs":     {[]string{"endpoint"}, "the file that GOOGLE_APPLICATION_CREDENTIALS names", newGoogle},
}

// location is a checked URL.
type location struct {
	bucket   string
	endpoint string // empty for the vendor's own
	options  url.Values
}

// IsURL reports whether u names a bucket.
func IsURL(u *url.URL) bool {
	_, known := vendors[u.Scheme]
	return known && u.Host != ""
}

// New checks a URL for which [IsURL] holds. It contacts nobody.
func New(ctx context.Context, u *url.URL) (*Bucket, error) {
	vendor := vendors[u.Scheme]
	if u.User != nil {
		return nil, fmt.Errorf("give the keys in %s, not in the URL", vendor.keys)
	}
	at := location{bucket: u.Host, options: u.Query()}
	for option := range at.options {
		if !slices.Contains(vendor.options, option) {
			return nil, fmt.Errorf("unknown option %q: the options are %s", option, strings.Join(vendor.options, ", "))
		}
	}

	var err error
	at.endpoint, err = parseEndpoint(at.options.Get("endpoint"))
	if err != nil {
		return nil, err
	}
	service, err := vendor.connect(ctx, at)
	if err != nil {
		return nil, err
	}
	return &Bucket{service: service, prefix: strings.TrimLeft(strings.TrimRight(u.Path, "/")+"/", "/")}, nil
}

func parseEndpoint(given string) (string, error) {
	if given == "" {
		return "", nil
	}
	if !strings.Contains(given, "://") {
		given = "https://" + given
	}
	endpoint, err := url.Parse(given)
	isHTTP := err == nil && (endpoint.Scheme == "http" || endpoint.Scheme == "https")
	if !isHTTP || endpoint.Host == "" || endpoint.User != nil {
		return "", errors.New("endpoint must be http[s]://HOST[:PORT][/PATH]")
	}
	return strings.TrimRight(given, "/"), nil
}
