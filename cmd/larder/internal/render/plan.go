package render

import (
	"context"
	"slices"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/finder"
)

// Limits on following, where an Application deploys Applications and so on.
const (
	maxWaves    = 8
	maxFollowed = 20_000
)

// job reads one unit.
type job func(context.Context) *unit

func runAll(ctx context.Context, jobs []job, parallel int) []*unit {
	units := make([]*unit, len(jobs))
	var group background.Group
	group.SetLimit(parallel)
	for i, read := range jobs {
		group.Go(func() {
			err := background.Catch(func() error {
				if ctx.Err() == nil {
					units[i] = read(ctx)
				}
				return ctx.Err()
			})
			if err != nil {
				units[i] = &unit{err: err}
			}
		})
	}
	group.Wait()
	return units
}

// readAll reads what was found, then what that deploys, and returns the units that count.
func (r *reader) readAll(ctx context.Context, found discovery) []*unit {
	var builds []job
	for _, dir := range distinct(found.outermost()) {
		builds = append(builds, func(ctx context.Context) *unit { return r.readKustomization(ctx, dir) })
	}
	for _, dir := range distinct(found.charts) {
		builds = append(builds, func(ctx context.Context) *unit { return r.readChart(ctx, dir) })
	}
	first := runAll(ctx, builds, r.parallel)
	r.kustomize.Close() // A large file may need the memory.

	used := usedBy(first)
	var files []job
	for _, file := range found.files {
		if !used[file.path] || found.named[file.path] || file.err != nil {
			used[file.path] = true
			files = append(files, func(context.Context) *unit { return r.readFile(file, found.named[file.path]) })
		}
	}
	// One at a time, so that the memory is that of the largest.
	first = append(first, runAll(ctx, files, 1)...)

	all := slices.Concat(first, r.followAll(ctx, first))
	units := r.deployed(first, usedBy(all))
	dropSuperseded(units)
	return units
}

func distinct(paths []string) []string { return slices.Compact(slices.Sorted(slices.Values(paths))) }

func usedBy(units []*unit) map[string]bool {
	used := map[string]bool{}
	for _, u := range units {
		for _, path := range u.consumed {
			used[path] = used[path] || path != u.path
		}
	}
	return used
}

// followAll reads what the objects of Flux and Argo CD deploy, and then what the objects in that deploy.
func (r *reader) followAll(ctx context.Context, wave []*unit) (all []*unit) {
	var known objectIndex
	followed := map[string]*unit{}
	for len(wave) > 0 {
		for _, u := range wave {
			known.add(u.objects)
		}
		wave = r.followWave(ctx, wave, known, followed)
		all = append(all, wave...)
	}
	return all
}

// followWave follows each object once, however many units have it.
func (r *reader) followWave(ctx context.Context, wave []*unit, known objectIndex, followed map[string]*unit) []*unit {
	var jobs []job
	var keys []string
	for _, u := range wave {
		for _, o := range u.objects {
			if !o.deploys() {
				continue
			}
			key := o.key()
			if _, done := followed[key]; !done {
				followed[key] = nil
				keys = append(keys, key)
				withinLimits := len(followed) <= maxFollowed && len(o.ancestors()) < maxWaves
				jobs = append(jobs, func(ctx context.Context) *unit { return r.follow(ctx, o, known, withinLimits) })
			}
		}
	}
	next := runAll(ctx, jobs, r.parallel)
	for i, key := range keys {
		followed[key] = next[i]
	}
	for _, u := range wave {
		for _, o := range u.objects {
			if o.deploys() {
				u.children = append(u.children, followed[o.key()])
			}
		}
	}
	return next
}

// deployed picks the units that nothing else stands for, and all that they deploy.
func (r *reader) deployed(first []*unit, usedByAny map[string]bool) (units []*unit) {
	picked, used := map[*unit]bool{}, map[string]bool{}
	var pick func(u *unit)
	pick = func(u *unit) {
		if picked[u] {
			return
		}
		picked[u] = true
		units = append(units, u)
		for _, path := range u.consumed {
			used[path] = true
		}
		for _, child := range u.children {
			pick(child)
		}
	}
	for _, u := range first {
		if !usedByAny[u.path] || u.named || u.err != nil {
			pick(u)
		}
	}
	// Then those that only unpicked units use, as when two of them deploy each other.
	for _, u := range first {
		if !used[u.path] {
			pick(u)
		}
	}
	return units
}

// dropSuperseded removes what was found in the objects whose images another unit knows better.
func dropSuperseded(units []*unit) {
	keys := map[string]bool{}
	for _, u := range units {
		for _, o := range u.superseded {
			keys[o.key()] = true
		}
	}
	for _, u := range units {
		labels := map[string]bool{}
		for _, o := range u.objects {
			labels[o.label] = labels[o.label] || keys[o.key()]
		}
		for i := range u.findings {
			f := &u.findings[i]
			f.mentions = slices.DeleteFunc(f.mentions, func(m finder.Mention) bool { return labels[m.Object] })
			f.warnings = slices.DeleteFunc(f.warnings, func(w finder.Warning) bool { return labels[w.Object] })
		}
	}
}
