package patterns

import "regexp"

var attachmentTag = regexp.MustCompile(`^sha(256|512)-[0-9a-f]{64}(\.[a-z]+)?$`)

// IsAttachment reports whether a tag is one under which signatures and attestations are attached to a digest.
func IsAttachment(tag string) bool { return attachmentTag.MatchString(tag) }
