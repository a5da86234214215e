package api

// Policy is one rule of the server's configuration, in words.
type Policy struct {
	// Kind is the key that sets it, such as "deny".
	Kind string `json:"kind"`
	// For names the upstream or the repositories that it applies to.
	For     string `json:"for"`
	Setting string `json:"setting"`
}
