package agent

import (
	"context"
	"os"
	"path/filepath"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/nodeconfig"
)

// Each time Spegel starts, it empties the hosts folder and writes its own files. The first time, it
// moves what it finds to this subfolder, from which it restores everything when it is uninstalled.
const spegelsBackup = "_backup"

func (a *Agent) spegelIsInstalled() bool {
	_, err := os.Stat(filepath.Join(a.Dir, spegelsBackup))
	return err == nil
}

// removeFromSpegelsBackup keeps Spegel from restoring files that name a mirror which is long gone.
func (a *Agent) removeFromSpegelsBackup() error {
	return a.removeHostsFrom(filepath.Join(a.Dir, spegelsBackup))
}

// spegel is the node's Spegel as it is now.
func (a *Agent) spegel() nodeconfig.Spegel {
	s := a.Hosts.Spegel
	if s.Address != "" {
		s.Down = !a.spegelUp.Load()
		s.Authorization = nodeconfig.SpegelAuthorization(a.Dir, s.Address)
	}
	return s
}

// keepProbingSpegel has Spegel named in the files only while it answers, since a hung one would block every pull.
func (a *Agent) keepProbingSpegel(ctx context.Context) {
	misses := 0
	for ok := true; ok; ok = pause.For(ctx, a.every.probe) {
		err := a.probe(ctx, a.Hosts.Spegel.URL())
		if err == nil {
			misses = 0
			if !a.spegelUp.Swap(true) {
				a.Log.Info("Spegel answers, and is asked before the mirror")
			}
			continue
		}

		misses++
		if misses < maxMisses || ctx.Err() != nil {
			continue
		}
		a.spegelUp.Store(false)
		message := "pulls go straight to the mirror, since Spegel does not answer: " + err.Error()
		if misses == maxMisses {
			a.Log.Warn(message)
		}
		a.warn(ctx, "SpegelDown", "", message+"; look at Spegel's pod on this node, and at nodeAgent.spegel.port")
	}
}
