package api

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/preflight"
)

const maxWait = 10 * time.Minute

// Lists is the answer to a request for all lists.
type Lists struct {
	WarmLists []warmers.Status `json:"warmlists"`
}

func (h handler) getLists(w http.ResponseWriter, _ *http.Request) error {
	return reply(w, http.StatusOK, Lists{WarmLists: h.withCluster(h.lists.Statuses()...)})
}

// find picks the list that a request names, from whatever source.
func (h handler) find(r *http.Request) (warmers.Key, error) {
	query := r.URL.Query()
	partial := warmers.Key{Name: r.PathValue("name"), Source: query.Get("source"), Namespace: query.Get("namespace")}
	return h.lists.Find(partial)
}

func (h handler) getList(w http.ResponseWriter, r *http.Request) error {
	wait, err := time.ParseDuration(cmp.Or(r.URL.Query().Get("wait"), "0s"))
	if err != nil || wait < 0 {
		return problemf(http.StatusBadRequest, "wait must be a time such as 60s")
	}
	key, err := h.find(r)
	if err != nil {
		return err
	}
	return h.replyStatus(w, r, http.StatusOK, key, min(wait, maxWait))
}

func (h handler) replyStatus(
	w http.ResponseWriter, r *http.Request, code int, key warmers.Key, wait time.Duration,
) error {
	status, err := h.lists.Status(r.Context(), key, wait)
	if err != nil {
		return err
	}
	return h.sendStatus(w, code, status)
}

func (h handler) sendStatus(w http.ResponseWriter, code int, status warmers.Status) error {
	w.Header().Set("Etag", etagOf(status.Revision))
	return reply(w, code, h.withCluster(status)[0])
}

func etagOf(revision int64) string { return `"` + strconv.FormatInt(revision, 10) + `"` }

func preconditionOf(r *http.Request) warmers.Precondition {
	names := func(header string, revision int64) bool {
		return revision > 0 && (header == "*" || strings.Contains(header, etagOf(revision)))
	}
	match := strings.Join(r.Header.Values("If-Match"), ",")
	noneMatch := strings.Join(r.Header.Values("If-None-Match"), ",")
	return func(revision int64) bool {
		return (match == "" || names(match, revision)) && !names(noneMatch, revision)
	}
}

func (h handler) putList(w http.ResponseWriter, r *http.Request) error {
	key, err := warmers.APIKey(r.PathValue("name"))
	if err != nil {
		return err
	}
	request, list, err := h.readRequest(w, r)
	if err != nil {
		return err
	}
	if request.PrePull && h.prePullOf == nil {
		return problemf(http.StatusUnprocessableEntity, "%s", prepull.NotEnabled)
	}
	spec := warmers.Spec{
		Patterns:     list.Patterns(),
		Platforms:    request.Platforms,
		Refresh:      request.Refresh,
		Referrers:    request.Referrers,
		Credentials:  request.Credentials,
		PrePull:      request.PrePull,
		NodeSelector: request.NodeSelector,
	}
	spec.Images, spec.Warnings = preflight.Pulled(list)
	if err := spec.Malformed(); err != nil {
		return problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	status, created, err := h.lists.Put(key, spec, preconditionOf(r))
	if err != nil {
		return err
	}
	if created {
		return h.sendStatus(w, http.StatusCreated, status)
	}
	return h.sendStatus(w, http.StatusOK, status)
}

func (h handler) refreshList(w http.ResponseWriter, r *http.Request) error {
	key, err := h.find(r)
	if err == nil {
		err = h.lists.Refresh(key)
	}
	if err != nil {
		return err
	}
	return h.replyStatus(w, r, http.StatusAccepted, key, 0)
}

func (h handler) deleteList(w http.ResponseWriter, r *http.Request) error {
	key, err := h.find(r)
	if err != nil {
		return err
	}
	if key.Source != warmers.FromAPI {
		return problemf(http.StatusConflict,
			"the list %q comes from the %s, and can be removed only there", key.Name, key.Source)
	}
	if err := h.lists.Delete(key, preconditionOf(r)); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (h handler) importList(w http.ResponseWriter, r *http.Request) error {
	key, err := warmers.APIKey(r.PathValue("name"))
	if err == nil {
		err = h.lists.Import(r.Context(), key, r.Body)
	}
	if err != nil {
		return err
	}
	return h.replyStatus(w, r, http.StatusOK, key, 0)
}
