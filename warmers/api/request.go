package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/larder/larder/internal/finder"
	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/internal/yamldoc"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/imagelist"
)

// Request is the body of a check or a warm list. It needs Images or Patterns.
type Request struct {
	Images []string `json:"images" yaml:"images"`
	// Patterns add the tags that they match upstream.
	Patterns    []imagelist.TagPattern `json:"patterns,omitempty" yaml:"patterns"`
	Platforms   []string               `json:"platforms,omitempty" yaml:"platforms"`
	Refresh     string                 `json:"refresh,omitempty" yaml:"refresh"`
	Credentials []string               `json:"credentials,omitempty" yaml:"credentials"`
	Referrers   bool                   `json:"referrers,omitempty" yaml:"referrers"`
	// PrePull also puts a list's images onto the nodes that have the labels of NodeSelector.
	PrePull      bool              `json:"prePull,omitempty" yaml:"prePull"`
	NodeSelector map[string]string `json:"nodeSelector,omitempty" yaml:"nodeSelector"`
}

var (
	requestKeys = []string{
		"images", "patterns", "platforms", "refresh", "referrers", "credentials", "prePull", "nodeSelector",
	}
	queryKeys = []string{"platform", "refresh", "referrers", "credentials", "prePull", "nodeSelector"}
)

// readRequest takes a Request, or any input that larder images reads, whose
// options then stand in the query.
func (h handler) readRequest(w http.ResponseWriter, r *http.Request) (request Request, list *imagelist.List, err error) {
	err = h.bodies.withBody(w, r, func(body []byte) error {
		request, list, err = parseRequest(r, body)
		return err
	})
	return request, list, err
}

func parseRequest(r *http.Request, body []byte) (request Request, list *imagelist.List, err error) {
	request, err = decodeRequest(text.Decode(body))
	if err != nil {
		return request, nil, err
	}
	list = new(imagelist.List)
	for _, image := range request.Images {
		list.Add(image, imagelist.Source{})
	}
	if err := list.AddPatterns(request.Patterns); err != nil {
		return request, nil, problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	if request.Images == nil && request.Patterns == nil {
		if err := list.Read("", bytes.NewReader(body)); err != nil {
			return request, nil, problemf(http.StatusBadRequest, "%v", err)
		}
	}
	if err := request.addQuery(r); err != nil {
		return request, nil, err
	}

	list.Warnings = firstWarnings(list.Warnings)
	count, patterns := list.Len(), len(list.Patterns())
	switch {
	case count > warmers.MaxImages:
		err = problemf(http.StatusRequestEntityTooLarge,
			"the body has %d images, and the limit is %d", count, warmers.MaxImages)
	case patterns > warmers.MaxPatterns:
		err = problemf(http.StatusRequestEntityTooLarge,
			"the body has %d patterns, and the limit is %d", patterns, warmers.MaxPatterns)
	case patterns > 0:
	case request.Images != nil && len(request.Images) == 0: // Said outright, an empty list is no mistake.
	case count == 0 && len(list.Warnings) > 0:
		err = problemf(http.StatusUnprocessableEntity, "the body has no images: %s", list.Warnings[0])
	case count == 0:
		err = problemf(http.StatusUnprocessableEntity, "the body has no images")
	}
	return request, list, err
}

// firstWarnings bounds what an answer carries, and what a list keeps.
func firstWarnings(all []imagelist.Warning) []imagelist.Warning {
	const limit = 1000
	if len(all) <= limit {
		return all
	}
	return append(slices.Clone(all[:limit]), imagelist.Warning{Message: fmt.Sprintf("and %d more warnings", len(all)-limit)})
}

// decodeRequest returns a Request with nil Images and Patterns if body is some other document.
func decodeRequest(body []byte) (request Request, err error) {
	if bytes.Count(body, []byte(",")) > finder.MaxMentions {
		return Request{}, nil // No request has so many values, and decoding would hold them all.
	}
	var object map[string]json.RawMessage
	if json.Unmarshal(body, &object) != nil {
		return decodeYAMLRequest(body), nil //nolint:nilerr // It is not a JSON object.
	}
	hasImages := json.Unmarshal(object["images"], &request.Images) == nil
	onlyPatterns := object["images"] == nil && object["patterns"] != nil
	if object["kind"] != nil || !hasImages && !onlyPatterns {
		return Request{}, nil // The caller reads it as something else.
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if !slices.Contains(requestKeys, key) {
			return request, problemf(http.StatusBadRequest,
				"unknown field %.100q: the fields are %s", key, strings.Join(requestKeys, ", "))
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return request, problemf(http.StatusBadRequest, "the body: %v", err)
	}
	return request, nil
}

var imagesKey = regexp.MustCompile(`(images|patterns)["']?\s*:`)

// decodeYAMLRequest takes only an exact fit that has an option, since the body could be Helm values.
// JSON with a trailing comma or single quotes is YAML too.
func decodeYAMLRequest(body []byte) (request Request) {
	if !imagesKey.Match(body) || yamldoc.Each(body, request.addPart) != nil {
		return Request{}
	}
	hasList := len(request.Platforms)+len(request.Credentials) > 0
	if !hasList && request.Refresh == "" && !request.Referrers && !request.PrePull {
		return Request{}
	}
	return request
}

var errNotARequest = errors.New("it is not a request")

// addPart adds what a YAML document says, or a part of a long one.
func (request *Request) addPart(node *yaml.Node) error {
	var part Request
	if node.Load(&part, yaml.WithKnownFields()) != nil {
		return errNotARequest
	}
	request.Images = append(request.Images, part.Images...)
	request.Patterns = append(request.Patterns, part.Patterns...)
	request.Platforms = append(request.Platforms, part.Platforms...)
	request.Credentials = append(request.Credentials, part.Credentials...)
	request.Refresh = cmp.Or(part.Refresh, request.Refresh)
	request.Referrers = request.Referrers || part.Referrers
	request.PrePull = request.PrePull || part.PrePull
	request.NodeSelector = labels.Merge(request.NodeSelector, part.NodeSelector)
	options := len(request.Platforms) + len(request.Credentials) + len(request.NodeSelector)
	if len(request.Images)+len(request.Patterns)+options > finder.MaxMentions {
		return errNotARequest
	}
	return nil
}

func (request *Request) addQuery(r *http.Request) error {
	query := r.URL.Query()
	for key := range query {
		if !slices.Contains(queryKeys, key) {
			return problemf(http.StatusBadRequest,
				"unknown parameter %.100q: the parameters are %s", key, strings.Join(queryKeys, ", "))
		}
	}
	for _, names := range query["platform"] {
		request.Platforms = append(request.Platforms, strings.Split(names, ",")...)
	}
	request.Credentials = append(request.Credentials, query["credentials"]...)
	request.Refresh = cmp.Or(request.Refresh, query.Get("refresh"))
	for key, option := range map[string]*bool{"referrers": &request.Referrers, "prePull": &request.PrePull} {
		value, err := strconv.ParseBool(cmp.Or(query.Get(key), "false"))
		if err != nil {
			return problemf(http.StatusBadRequest, "%s must be true or false", key)
		}
		*option = *option || value
	}
	selector, err := prepull.ParseNodeSelector(query["nodeSelector"])
	if err != nil {
		return problemf(http.StatusBadRequest, "nodeSelector: %v", err)
	}
	request.NodeSelector = labels.Merge(request.NodeSelector, selector)
	return nil
}
