//go:build e2e

package rollout

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/pause"
)

var (
	nodeCounts = flag.String("nodes", "8,24", "the sizes of the fleets, with commas between them")
	rounds     = flag.Int("rounds", 5, "how often each rollout in waves behind Spegel is repeated")
	spegelOnly = flag.Bool("waves-only", false, "leave out the rollouts that are only for comparison")
)

const (
	benchImageSize = 16 << 20
	benchMbits     = 16
	// liveAfter is how many times one node's pull a rollout has run when a pod pulls another image.
	liveAfter = 2
)

func BenchmarkFleet(b *testing.B) {
	for text := range strings.SplitSeq(*nodeCounts, ",") {
		count, err := strconv.Atoi(text)
		require.NoError(b, err)
		require.True(b, count >= 4 && count <= 100, "-nodes takes 4 to 100")
		b.Run(text+"-nodes", func(b *testing.B) { benchFleet(b, count) })
	}
}

// bench measures rollouts. Its fleet has one more node, which takes part in none and makes the live pulls.
type bench struct {
	*fleet
	members   []*node
	bystander *node
	// onePull is the time of a node that has the mirror to itself.
	onePull time.Duration
	table   *tabwriter.Writer
}

// outcome is that of one rollout. Times are over that of one node's pull.
type outcome struct{ last, copies, live float64 }

func benchFleet(b *testing.B, count int) {
	f := newFleet(b, count+1, benchMbits)
	bench := &bench{fleet: f, members: f.nodes[:count], bystander: f.nodes[count]}
	run(b, "kubectl", "label", "nodes", "-l", "kubernetes.io/hostname!="+bench.bystander.name, "rollout=yes")
	f.startAgents()
	bench.onePull = bench.pullAlone(bench.newImage())

	bench.table = tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	const heading = "\n%d nodes; one node's pull takes %.1f s\tlast node\tcopies sent\ta pod's pull meanwhile\n"
	_, _ = fmt.Fprintf(bench.table, heading, count, bench.onePull.Seconds())
	if !*spegelOnly {
		bench.row("Larder alone, all at once", bench.measure(bench.members, true, bench.pullAtOnce))
		bench.row("Larder alone, in waves", bench.measure(bench.members, true, bench.prePull))
	}
	f.installSpegel()
	time.Sleep(10 * time.Second) // Its nodes go on finding each other after they are ready.
	if !*spegelOnly {
		bench.row("behind Spegel, all at once", bench.measure(bench.members, false, bench.pullAtOnce))
	}

	var healthy, hindered []outcome
	random := rand.New(rand.NewPCG(1, uint64(count)))
	for range *rounds {
		healthy = append(healthy, bench.measure(bench.members, false, bench.prePull))
	}
	for range *rounds {
		hindered = append(hindered, bench.measureHindered(random))
	}
	bench.row("behind Spegel, in waves", healthy...)
	bench.row("the same, with a frozen and a slow node", hindered...)
	require.NoError(b, bench.table.Flush())
}

// newImage returns one that the mirror has, and no node.
func (b *bench) newImage() image {
	i := push(b.t, benchImageSize)
	b.declare(i, "")
	return i
}

func (b *bench) pullAlone(i image) time.Duration {
	took, err := b.bystander.pull(i.reference)
	assert.NoError(b.t, err)
	return took
}

// pullAtOnce is what the kubelets do for a new DaemonSet.
func (b *bench) pullAtOnce(i image) {
	var pulls sync.WaitGroup
	for _, n := range b.members {
		pulls.Go(func() {
			_, err := n.pull(i.reference)
			assert.NoError(b.t, err)
		})
	}
	pulls.Wait()
}

func (b *bench) prePull(i image) {
	run(b.t, "kubectl", "patch", "warmlist", i.repo, "--type=merge",
		"-p", `{"spec": {"prePull": true, "nodeSelector": {"rollout": "yes"}}}`)
}

// measure times a rollout from its start until the given nodes have the image.
func (b *bench) measure(awaited []*node, withLivePull bool, start func(image)) (o outcome) {
	i, liveImage := b.newImage(), b.newImage()
	sentBefore := b.sent()
	began := time.Now()
	var live sync.WaitGroup
	if withLivePull {
		sentBefore += benchImageSize
		live.Go(func() {
			time.Sleep(liveAfter * b.onePull)
			o.live = b.pullAlone(liveImage).Seconds() / b.onePull.Seconds()
		})
	}

	start(i)
	lacking := slices.Clone(awaited)
	pause.Until(b.t.Context(), 100*time.Millisecond, func() bool {
		require.Less(b.t, time.Since(began), 10*time.Minute)
		for len(lacking) > 0 && lacking[0].has(i.reference) {
			lacking = lacking[1:]
		}
		return len(lacking) == 0
	})
	last := time.Since(began)
	live.Wait()
	o.last = last.Seconds() / b.onePull.Seconds()
	o.copies = (b.sent() - sentBefore) / benchImageSize
	assert.Zero(b.t, i.originPulls(), "a node went past the mirror")

	run(b.t, "kubectl", "delete", "warmlists", "--all")
	time.Sleep(3 * time.Second) // The agents end their pulls, and the queues empty.
	for _, n := range awaited {
		n.remove(i.reference)
	}
	return o
}

// measureHindered times the other nodes while one is frozen and one has a quarter of the speed.
func (b *bench) measureHindered(random *rand.Rand) outcome {
	nodes := slices.Clone(b.members)
	random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	frozen, slow, others := nodes[0], nodes[1], nodes[2:]
	frozen.signalAll(syscall.SIGSTOP)
	slow.limitLink(benchMbits / 4)
	o := b.measure(others, false, b.prePull)
	frozen.signalAll(syscall.SIGCONT)
	slow.limitLink(benchMbits)
	time.Sleep(5 * time.Second) // The thawed agent catches up.
	frozen.awaitState("Proven")
	frozen.awaitBehindSpegel()
	return o
}

func (b *bench) row(name string, outcomes ...outcome) {
	var last, copies []float64
	for _, o := range outcomes {
		last = append(last, o.last)
		copies = append(copies, o.copies)
	}
	live := "-"
	if outcomes[0].live > 0 {
		live = fmt.Sprintf("%.1fx", outcomes[0].live)
	}
	_, _ = fmt.Fprintf(b.table, "%s\t%s\t%s\t%s\n", name, spread(last, "%.2fx"), spread(copies, "%.1f"), live)
}

// spread gives the median and, of several values, the lowest and the highest.
func spread(values []float64, format string) string {
	slices.Sort(values)
	text := fmt.Sprintf(format, values[len(values)/2])
	if len(values) > 1 {
		text += fmt.Sprintf(" ("+format+" to "+format+")", values[0], values[len(values)-1])
	}
	return text
}
