// Bench measures Larder beside distribution in proxy mode and nginx, in one run
// over loopback, and prints medians and ratios. It needs Linux, nginx and wrk.
package main

import (
	"cmp"
	"context"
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
	// baselineRounds are distribution's. Its cold rollout alone takes over a minute.
	baselineRounds int
}

var rows = []struct {
	name string
	run  func(bench) error
}{
	{"rollout", bench.rollout}, {"first-byte", bench.firstByte}, {"one-node", bench.oneNode},
	{"manifest", bench.manifestRate}, {"blob", bench.blobCost}, {"crowd", bench.crowd},
}

func main() {
	if len(os.Args) == 5 && os.Args[1] == "distribution" {
		exitOn(serveDistribution(os.Args[2], os.Args[3], os.Args[4]))
	}
	var b bench
	flag.StringVar(&b.larder, "larder", "bin/larder", "the binary")
	flag.IntVar(&b.rounds, "rounds", 5, "measurements behind each median")
	flag.IntVar(&b.baselineRounds, "distribution-rounds", 1, "the same for distribution; 0 leaves it out")
	only := flag.String("rows", "", "names of the rows to run, by default all")
	flag.Parse()
	for _, program := range []string{"nginx", "wrk"} {
		_, err := exec.LookPath(program)
		exitOn(err)
	}
	b.ctx, _ = signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	fmt.Printf("Medians of %d rounds; for distribution, of %d.\n", b.rounds, min(b.rounds, b.baselineRounds))
	for _, row := range rows {
		if *only == "" || slices.Contains(strings.Split(*only, ","), row.name) {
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

// figures are one measurement's values, in an order that its row chooses.
type figures []float64

// medians measures each kind of server in turn, round after round.
func (b bench) medians(kinds []kind, measure func(kind) (figures, error)) (map[kind]figures, error) {
	all := map[kind][]figures{}
	for round := range b.rounds {
		for _, k := range kinds {
			if k == distribution && round >= b.baselineRounds {
				continue
			}
			f, err := measure(k)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", k, err)
			}
			all[k] = append(all[k], f)
		}
	}
	medians := map[kind]figures{}
	for k, runs := range all {
		for i := range runs[0] {
			slices.SortFunc(runs, func(a, b figures) int { return cmp.Compare(a[i], b[i]) })
			medians[k] = append(medians[k], runs[len(runs)/2][i])
		}
	}
	return medians, nil
}

// show prints a row, and whether Larder meets its target.
func show(title, target string, results map[kind]figures, describe func(figures) (text string, met bool)) {
	fmt.Printf("\n%s\n", title)
	for _, k := range []kind{direct, nginx, distribution, larder} {
		if results[k] == nil {
			continue
		}
		text, met := describe(results[k])
		if k == larder {
			verdict := "  FALLS SHORT OF "
			if met {
				verdict = "  MEETS "
			}
			text += verdict + target
		}
		fmt.Printf("  %-13s %s\n", k, text)
	}
}
