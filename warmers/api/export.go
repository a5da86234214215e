package api

import (
	"io"
	"log/slog"
	"net/http"

	"github.com/larder/larder/registry/oci"
)

func (h handler) exportList(w http.ResponseWriter, r *http.Request) error {
	key, err := h.find(r)
	if err != nil {
		return err
	}
	write, err := h.lists.Export(r.Context(), key)
	if err != nil {
		return err
	}
	h.sendLayout(w, write, slog.String("list", key.Name))
	return nil
}

func (h handler) exportImage(w http.ResponseWriter, r *http.Request) error {
	ref, err := oci.ParseReference(r.URL.Query().Get("reference"))
	if err != nil {
		return err
	}
	write, err := h.cache.ExportImage(r.Context(), ref)
	if err != nil {
		return err
	}
	h.sendLayout(w, write, slog.String("image", ref.String()))
	return nil
}

// sendLayout streams an export. subject names it in the log.
func (h handler) sendLayout(w http.ResponseWriter, write func(io.Writer) error, subject slog.Attr) {
	w.Header().Set("Content-Type", "application/x-tar")
	if err := write(w); err != nil {
		h.log.Error("an export broke off", subject, "cause", err)
		panic(http.ErrAbortHandler) // It must not look complete.
	}
}
