package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/larder/larder/loadtest"
	"github.com/larder/larder/warmers"
)

// newProgress draws on standard error. It returns nil if that is not a terminal.
func newProgress(cmd *cobra.Command) *mpb.Progress {
	if file, ok := cmd.ErrOrStderr().(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return nil
	}
	return mpb.New(mpb.WithOutput(cmd.ErrOrStderr()), mpb.WithWidth(30))
}

// countingBar shows how many of total things are done, and leaves no trace.
func countingBar(cmd *cobra.Command, label string, total int) (step, finish func()) {
	progress := newProgress(cmd)
	if progress == nil {
		return func() {}, func() {}
	}
	bar := progress.AddBar(int64(total), mpb.BarRemoveOnComplete(),
		mpb.PrependDecorators(decor.Name(label+" ")), mpb.AppendDecorators(decor.CountersNoUnit("%d of %d")))
	return bar.Increment, func() {
		bar.Abort(true)
		progress.Wait()
	}
}

// shownBars keeps a long list within one screen.
const shownBars = 12

// listProgress draws a bar for each download on a terminal, and elsewhere prints a line as each image ends.
type listProgress struct {
	cmd      *cobra.Command
	progress *mpb.Progress
	bars     map[string]*mpb.Bar
	ended    map[string]bool
}

func newListProgress(cmd *cobra.Command) *listProgress {
	return &listProgress{cmd: cmd, progress: newProgress(cmd), bars: map[string]*mpb.Bar{}, ended: map[string]bool{}}
}

func (p *listProgress) show(status warmers.Status) {
	var out io.Writer = p.progress
	if p.progress == nil {
		out = p.cmd.ErrOrStderr()
	}
	for _, image := range status.Images {
		bar := p.bars[image.Reference]
		switch {
		case p.ended[image.Reference]:
		case image.State != warmers.Warming:
			p.ended[image.Reference] = true
			if bar != nil {
				bar.Abort(true)
				delete(p.bars, image.Reference)
			}
			_, _ = fmt.Fprintf(out, "[%d/%d] %s %s (%s)\n",
				len(p.ended), len(status.Images), image.State, printable(image.Reference), image.Verdict)
		case bar != nil:
			bar.SetCurrent(min(image.Fetched, image.Size-1))
		case p.progress != nil && image.Size > 0 && len(p.bars) < shownBars:
			p.bars[image.Reference] = p.progress.AddBar(image.Size,
				mpb.PrependDecorators(decor.Name(fmt.Sprintf("%.45s", image.Reference), decor.WCSyncSpaceR)),
				mpb.AppendDecorators(decor.CountersKibiByte("% .1f / % .1f")))
		}
	}
}

func (p *listProgress) finish() {
	for _, bar := range p.bars {
		bar.Abort(true)
	}
	if p.progress != nil {
		p.progress.Wait()
	}
}

// showLoad keeps one line up to date on a terminal, and elsewhere prints one now and then.
func showLoad(cmd *cobra.Command, test *loadtest.Test) (stop func()) {
	line := func() string {
		stage, pulls, failed, received := test.Progress()
		return fmt.Sprintf("%s: %d pulls, %d failed, %s", printable(stage), pulls, failed, bytesText(received))
	}
	if progress := newProgress(cmd); progress != nil {
		text := decor.Any(func(decor.Statistics) string { return line() })
		bar := progress.AddSpinner(0, mpb.BarWidth(1), mpb.AppendDecorators(text))
		return func() {
			bar.Abort(true)
			progress.Wait()
		}
	}
	done := make(chan struct{})
	go func() {
		for tick := time.Tick(2 * time.Second); ; {
			select {
			case <-tick:
				cmd.PrintErrln(line())
			case <-done:
				return
			}
		}
	}()
	return func() { done <- struct{}{} }
}
