package registry

import (
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/larder/larder/registry/oci"
)

var errUnsatisfiable = oci.Errorf(oci.Invalid, "the range starts beyond the end of the blob")

// writeFailure is the one place that turns a failure into a status.
func writeFailure(w http.ResponseWriter, route routeKind, err error) {
	status, code := http.StatusBadGateway, "UNAVAILABLE"
	switch oci.KindOf(err) {
	case oci.Invalid:
		status, code = http.StatusBadRequest, "NAME_INVALID"
		switch {
		case errors.Is(err, oci.ErrBadDigest):
			code = "DIGEST_INVALID"
		case errors.Is(err, errUnsatisfiable):
			status, code = http.StatusRequestedRangeNotSatisfiable, "RANGE_INVALID"
		case errors.Is(err, errBadPageSize):
			code = "PAGINATION_NUMBER_INVALID"
		}
	case challenged:
		status, code = http.StatusUnauthorized, "UNAUTHORIZED"
	case oci.NotMirrored:
		status, code = http.StatusNotFound, "NAME_UNKNOWN"
	case oci.NotFound:
		status, code = http.StatusNotFound, unknownCodes[route]
	case oci.Denied, oci.LoginRejected:
		status, code = http.StatusForbidden, "DENIED"
	case oci.RateLimited:
		status, code = http.StatusTooManyRequests, "TOOMANYREQUESTS"
		seconds := math.Ceil(time.Until(oci.RetryAt(err)).Seconds())
		w.Header().Set("Retry-After", strconv.Itoa(max(1, int(seconds))))
	case oci.Timeout:
		status = http.StatusGatewayTimeout
	case oci.Overloaded, oci.NoSpace:
		status = http.StatusServiceUnavailable
	}
	writeError(w, status, code, err.Error())
}

var unknownCodes = map[routeKind]string{
	manifestRoute: "MANIFEST_UNKNOWN",
	blobRoute:     "BLOB_UNKNOWN",
	tagsRoute:     "NAME_UNKNOWN",
	// NAME_UNKNOWN would stop oras-go from trying the fallback tag.
	referrersRoute: "UNSUPPORTED",
}

func writeError(w http.ResponseWriter, status int, code, message string) {
	type item struct {
		Code    string `json:"code"`
		Message string `json:"message"`
	}
	writeJSON(w, status, map[string][]item{"errors": {{Code: code, Message: message}}})
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // The client has gone.
}
