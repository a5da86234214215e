package loadtest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// sameSpeed is the ratio of two medians below which neither target is called faster.
const sameSpeed = 1.05

// Summary says which target was faster and by how much, going by the median pull. Of a single target it gives the figures.
func (r Report) Summary() string {
	working := slices.DeleteFunc(slices.Clone(r.Targets), func(t Result) bool { return t.Failed == t.Pulls })
	slices.SortStableFunc(working, func(a, b Result) int { return cmp.Compare(a.Pull.P50, b.Pull.P50) })

	var sentences []string
	if len(working) == 1 {
		sentences = append(sentences, describeAlone(working[0]))
	} else if len(working) > 1 {
		sentences = append(sentences, compare(working[0], working[1:]))
	}
	for _, t := range r.Targets {
		if t.Failed == t.Pulls {
			sentences = append(sentences, t.Name+" completed no pull.")
		} else if t.Failed > 0 {
			sentences = append(sentences, fmt.Sprintf("%d of the %d pulls from %s failed.", t.Failed, t.Pulls, t.Name))
		}
		if len(t.Breaches) > 0 && t.Failed < t.Pulls {
			sentences = append(sentences, fmt.Sprintf("%s missed a threshold: %s.", t.Name, strings.Join(t.Breaches, "; ")))
		}
	}
	return strings.Join(sentences, " ")
}

func describeAlone(t Result) string {
	return fmt.Sprintf("%s completed %d pulls in %s, and its median pull took %s.",
		t.Name, t.Pulls-t.Failed, seconds(t.Seconds), seconds(t.Pull.P50))
}

// compare takes the others in order, fastest first.
func compare(fastest Result, others []Result) string {
	var theirs []string
	for _, other := range others {
		theirs = append(theirs, seconds(other.Pull.P50)+" for "+other.Name)
	}
	medians := fmt.Sprintf("its median pull took %s, against %s", seconds(fastest.Pull.P50), strings.Join(theirs, " and "))

	next := others[0]
	lead := ratio(next.Pull.P50, fastest.Pull.P50)
	verdict := fmt.Sprintf("%s was %.1f times as fast as %s", fastest.Name, lead, next.Name)
	if lead < sameSpeed {
		verdict = fmt.Sprintf("%s was about as fast as %s", fastest.Name, next.Name)
	}
	if fastest.Failed > 0 {
		verdict += ", counting only the pulls that succeeded"
	}
	return verdict + ": " + medians + "."
}
