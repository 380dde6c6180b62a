// The URLs of LUNs and images. These forms are stricter than bassctl's, which also takes a
// directory of the host.

package main

import (
	"strconv"
	"strings"
)

const (
	iscsiScheme = "iscsi://"
	rbdScheme   = "rbd://"

	rbdNamePattern = `\w[\w.-]*`
	poolPattern    = rbdNamePattern + `(?:/` + rbdNamePattern + `)?` // with any namespace
)

var (
	iscsiURL = wholly(iscsiScheme + `(` + portalPattern + `)/([A-Za-z0-9][\w.:-]*)/(\d{1,5})`)
	rbdURL   = wholly(rbdScheme + poolPattern + `/` + rbdNamePattern + `(?:@` + rbdNamePattern + `)?`)
)

type source string

func parseSource(url string) (source, error) {
	if !iscsiURL.MatchString(url) && !rbdURL.MatchString(url) {
		// It is not repeated, since a URL may have a password in it.
		return "", invalid("the volume attribute source must be iscsi://HOST[:PORT]/IQN/LUN or " +
			"rbd://POOL/[NAMESPACE/]IMAGE[@SNAPSHOT]")
	}
	return source(url), nil
}

func (s source) isRBD() bool {
	return strings.HasPrefix(string(s), rbdScheme)
}

func (s source) isSnapshot() bool {
	return strings.Contains(string(s), "@")
}

// rbdSpec is the image as the rbd program names it.
func (s source) rbdSpec() string {
	return strings.TrimPrefix(string(s), rbdScheme)
}

func (s source) iscsiParts() (portal, target string, lun int) {
	parts := iscsiURL.FindStringSubmatch(string(s))
	lun, _ = strconv.Atoi(parts[3])
	return parts[1], parts[2], lun
}
