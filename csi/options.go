// The options and mount flags that Kubernetes objects may give. None of them names a path or a
// device of the host, overrides the guard against a second writer, or has a character that could
// start another option.

package main

import (
	"regexp"
	"strings"
)

func wholly(pattern string) *regexp.Regexp {
	return regexp.MustCompile(`^(?:` + pattern + `)$`)
}

const portalPattern = `(?:[A-Za-z0-9][\w.-]*|\[[0-9A-Fa-f:.]+\])(?::\d+)?`

var allowedOption = wholly(strings.Join([]string{
	`(?:barriers|bpf|cache|compress|dedup|diff|idmap|overlay|prefetch)=(?:on|off)`,
	`absorb=[\w.*?/:\[\]+@~-]+`,
	`(?:memory|max-age|timeout)=[\w.]+`,
	`mailbox=(?:auto|off|\d+)`,
	`partition=\d+`,
	`uuid=[0-9A-Fa-f-]+`,
	`portal=` + portalPattern,
	`log-level=(?:info|debug)`,
}, "|"))

var allowedMountFlag = wholly(strings.Join([]string{
	`defaults|ro|rw|nodev|noexec|nosuid|nosymfollow`,
	`noatime|nodiratime|relatime|strictatime|lazytime|sync|dirsync`,
	`discard|nodiscard|norecovery|usrquota|grpquota|prjquota`,
	`commit=\d+|data=(?:ordered|journal)|errors=remount-ro`,
	`inode64|largeio|(?:allocsize|logbsize|logbufs)=\d+[kmg]?`,
}, "|"))

func parseOptions(list string) ([]string, error) {
	return parseList(list, allowedOption, "option")
}

func parseMountFlags(flags []string) ([]string, error) {
	return parseList(strings.Join(flags, ","), allowedMountFlag, "mount option")
}

func parseList(list string, allowed *regexp.Regexp, kind string) ([]string, error) {
	var words []string
	for word := range strings.SplitSeq(list, ",") {
		word = strings.TrimSpace(word)
		if word == "" {
			continue
		}
		if !allowed.MatchString(word) {
			// The value is left out, since it may be a secret in the wrong place.
			return nil, invalid("the %s %q is not allowed, or not with that value: "+
				"docs/kubernetes.md lists what is", kind, leadingName.FindString(word))
		}
		words = append(words, word)
	}
	return words, nil
}

var leadingName = regexp.MustCompile(`^[\w-]*`)
