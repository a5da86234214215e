// Bench measures Larder beside distribution in proxy mode and nginx, in one run
// over loopback, and prints medians and ratios. It needs Linux, nginx and wrk.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

// bench is one run's settings.
type bench struct {
	ctx    context.Context
	larder string
	rounds int
	// distributionRounds is low by default, since its cold rollout alone takes a minute.
	distributionRounds int
}

var rows = []struct {
	name string
	run  func(bench) error
}{
	{"large-image", bench.largeImage},
	{"small-layers", bench.smallLayers},
	{"slow-answers", bench.slowAnswers},
	{"rollout", bench.rollout},
	{"first-byte", bench.firstByte},
	{"manifest", bench.manifestRate},
	{"blob", bench.blobCost},
	{"blob-tls", bench.blobCostOverTLS},
	{"warming", bench.hitsWhileWarming},
	{"evicting", bench.hitsWhileEvicting},
	{"crowd", bench.crowd},
}

func main() {
	if len(os.Args) == 3 && os.Args[1] == string(distribution) {
		exitOn(serveDistribution(os.Args[2]))
	}

	var names []string
	for _, row := range rows {
		names = append(names, row.name)
	}
	var b bench
	flag.StringVar(&b.larder, "larder", "bin/larder", "the binary")
	flag.IntVar(&b.rounds, "rounds", 5, "measurements behind each figure")
	flag.IntVar(&b.distributionRounds, "distribution-rounds", 1, "the same for distribution; 0 leaves it out")
	only := flag.String("rows", strings.Join(names, ","), "the rows to run")
	flag.Parse()

	wanted := strings.Split(*only, ",")
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			exitOn(fmt.Errorf("-rows: %q is not one of %s", name, strings.Join(names, ", ")))
		}
	}
	if b.rounds < 1 {
		exitOn(errors.New("-rounds must be at least 1"))
	}
	for _, program := range []string{"nginx", "wrk"} {
		_, err := exec.LookPath(program)
		exitOn(err)
	}

	b.ctx, _ = signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	fmt.Printf("Each figure is the median of %d rounds (distribution: %d), with the lowest and the highest.\n",
		b.rounds, min(b.rounds, b.distributionRounds))
	for _, row := range rows {
		if slices.Contains(wanted, row.name) {
			exitOn(row.run(b))
		}
	}
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// results holds each kind of server's measurements, one for each round.
type results[T any] map[kind][]T

// inRounds measures each kind of server in turn, round after round.
func inRounds[T any](b bench, kinds []kind, measure func(kind) (T, error)) (results[T], error) {
	all := results[T]{}
	for round := range b.rounds {
		for _, k := range kinds {
			if k == distribution && round >= b.distributionRounds {
				continue
			}
			measured, err := measure(k)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", k, err)
			}
			all[k] = append(all[k], measured)
		}
	}
	return all, nil
}
