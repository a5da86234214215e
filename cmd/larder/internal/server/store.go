package server

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/setting"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers"
)

func (s *Server) wireStore(ctx context.Context, p *parts) (err error) {
	options := s.settings.store
	options.CheckDocument = warmers.CheckDocument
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

// storeWarnings says what is wrong with the data folder or its volume.
func storeWarnings(usage storage.Usage, dataDir string) (warnings []string) {
	constraint := usage.Constraint()
	if usage.ReadOnly {
		warnings = append(warnings,
			constraint+": cached images still pull, but nothing new is cached and changes are refused; repair or replace it")
	} else if constraint != "" {
		warnings = append(warnings, constraint+"; free or grow the volume, or lower "+setting.Name("--max-size"))
	}

	switch {
	case usage.RecordsDamaged && usage.ReadOnly:
		warnings = append(warnings, "records.db was damaged, and the journal and the backups are used instead; "+
			"repair the volume and restart")
	case usage.RecordsDamaged:
		warnings = append(warnings, fmt.Sprintf(
			"records.db was damaged, and the records were restored from the journal and the backups; "+
				"check the lists, then remove %s", filepath.Join(dataDir, storage.SetAsideName)))
	}
	if usage.Damaged+usage.DiskFaults > 0 {
		warnings = append(warnings, fmt.Sprintf(
			"since the start, %d stored files were found missing or damaged, and %d writes failed; "+
				"run larder cache verify, and check the volume",
			usage.Damaged, usage.DiskFaults))
	}
	return warnings
}
