package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/cluster"
	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/warmers/api"
)

func newCacheHistory() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "history [NAME[:TAG]]",
		Short:   "Show the past digests of a tag, of a repository's tags, or of every tag that has moved",
		Example: "  larder cache history\n  larder cache history nginx:1.27",
		Args:    argumentCount(0, 1),
	}
	output := addFormatFlag(cmd)
	return withClient(cmd, cluster.Reader, func(client api.Client, args []string) error {
		reference, empty := "", "no tag has been seen to move\n"
		if len(args) == 1 {
			reference, empty = args[0], "the server has seen no tag of that name\n"
		}
		history, err := client.TagHistory(cmd.Context(), reference)
		if err != nil {
			return err
		}
		if len(history.Tags) == 0 {
			return printResult(cmd, output, history, empty)
		}
		return printResult(cmd, output, history, describeHistory(history.Tags))
	})
}

func newCacheAccept() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "accept NAME:TAG[@DIGEST]",
		Short: "Start serving a tag's new digest now, ahead of its tag-delay",
		Long: "Start serving a tag's new digest now, ahead of its tag-delay.\n\n" +
			"With a digest, nothing is accepted if the tag has moved again since you looked.",
		Args: argumentCount(1, 1),
	}
	output := addFormatFlag(cmd)
	return withClient(cmd, cluster.Admin, func(client api.Client, args []string) error {
		history, err := client.AcceptMove(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return printResult(cmd, output, history, describeHistory(history.Tags))
	})
}

// describeHistory puts each tag's newest digest first.
func describeHistory(tags []moves.Tag) string {
	rows := [][]string{{"TAG", "DIGEST", "FIRST SEEN", "STATE"}}
	for _, tag := range tags {
		name, servingShown := nameOfTag(tag), false
		for i, version := range slices.Backward(tag.Versions) {
			state := "replaced"
			switch {
			case i == len(tag.Versions)-1 && version.Digest != tag.Serving:
				state = describeHold(tag.LastMove)
			case version.Digest == tag.Serving && !servingShown:
				state, servingShown = "served", true
			case i > 0 && version.Followed.IsZero():
				state = "never served"
			}
			rows = append(rows, []string{name, string(version.Digest), dateText(version.FirstSeen), state})
			name = ""
		}
	}
	return table(rows)
}

func describeHeldMoves(tags []moves.Tag) string {
	rows := [][]string{{"DELAYED TAG", "MOVED", "STATE", "NEW DIGEST"}}
	for _, tag := range tags {
		if move := tag.LastMove; move != nil {
			rows = append(rows, []string{nameOfTag(tag), timeText(move.Seen), describeHold(move), string(move.To)})
		}
	}
	return section(rows)
}

func nameOfTag(tag moves.Tag) string {
	if tag.Private {
		return tag.Reference + " (private)"
	}
	return tag.Reference
}

func describeHold(move *moves.Move) string {
	switch {
	case move == nil || move.HeldUntil.IsZero():
		return "delayed until accepted"
	case time.Now().After(move.HeldUntil):
		return "delayed until the upstream next confirms it"
	}
	return fmt.Sprint("delayed until ", dateText(move.HeldUntil))
}

func dateText(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}
