package server

import (
	"bytes"
	"io"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
)

// documented is the API's document, made to refuse any field that it does not name.
var documented = sync.OnceValues(func() (routers.Router, error) {
	document, err := openapi3.NewLoader().LoadFromFile("../../../../warmers/api/openapi.yaml")
	if err != nil {
		return nil, err
	}
	for _, schema := range document.Components.Schemas {
		schema.Value.AdditionalProperties.Has = new(false)
	}
	return legacy.NewRouter(document)
})

func requireAsDocumented(t testing.TB, method, path string, reply *rig.Reply) {
	t.Helper()
	router, err := documented()
	require.NoError(t, err)
	request := httptest.NewRequestWithContext(t.Context(), method, path, nil)
	route, parameters, err := router.FindRoute(request)
	if err != nil && reply.Status >= 400 {
		return // No such route, and the server agrees.
	}
	require.NoError(t, err)
	require.NoError(t, openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{
			Request:    request,
			Route:      route,
			PathParams: parameters,
		},
		Status: reply.Status,
		Header: reply.Header,
		Body:   io.NopCloser(bytes.NewReader(reply.Body)),
	}))
}
