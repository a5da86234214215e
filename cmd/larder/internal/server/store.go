package server

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers"
)

func (s *Server) wireStore(ctx context.Context, p *parts) (err error) {
	options := s.settings.store
	options.CheckDocument = checkDocument
	p.store, err = storage.OpenWith(s.settings.DataDir, int64(s.settings.MaxSize), s.log, options)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, p.store.Close)

	if s.settings.ScrubInterval > 0 {
		s.startScrub(ctx, p.store)
	}
	return observeStore(p.meters.general, p.store)
}

func (s *Server) startScrub(ctx context.Context, store *storage.Store) {
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var scrub background.Group
	scrub.GoRestarting(ctx, func() { store.Scrub(ctx, s.settings.ScrubInterval, int64(s.settings.ScrubRate)) })
	s.onClose(func() {
		stop()
		scrub.Wait()
	})
}

// storedList has the fields of a warm list in format 1 of the data folder.
type storedList struct {
	warmers.Key
	warmers.Spec
	Revision int64     `json:"revision"`
	Edited   time.Time `json:"edited"`
	Alone    bool      `json:"alone"`
	Deleted  time.Time `json:"deleted"`
}

// checkDocument decodes the kinds of document without which the warmer refuses to start,
// so that the store treats them like any other damage to its records.
func checkDocument(kind string, content []byte) error {
	switch kind {
	case "warmlists":
		return json.Unmarshal(content, new(storedList))
	case "platforms":
		return json.Unmarshal(content, new([]oci.Platform))
	}
	return nil
}

// storeWarnings says what is wrong with the data folder or its volume.
func storeWarnings(usage storage.Usage, dataDir string) (warnings []string) {
	constraint := usage.Constraint()
	if usage.ReadOnly {
		warnings = append(warnings,
			constraint+": what it holds is served, other pulls are streamed through, and changes are refused")
	} else if constraint != "" {
		warnings = append(warnings, constraint)
	}

	if usage.RecordsDamaged {
		warnings = append(warnings, fmt.Sprintf(
			"records.db was damaged, and the records were restored from their second copies; "+
				"check the lists, then remove %s", filepath.Join(dataDir, storage.SetAsideName)))
	}
	if usage.Damaged+usage.DiskFaults > 0 {
		warnings = append(warnings, fmt.Sprintf(
			"since the start, %d stored files were found missing or damaged, and %d writes failed",
			usage.Damaged, usage.DiskFaults))
	}
	return warnings
}
