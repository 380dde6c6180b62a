// Who may take a volume from whom.
//
// Kubernetes publishes a volume to a node only once it has given up on every other. So whatever
// mount holds the volume at that moment is to go, and the controller names it in the publish
// context. The node takes over from that mount and from no other. No two mounts have one key, so
// an old context is useless against any later mount, and nothing has to be stored.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

const evictKey = "evict" // in the publish context

// findHolder returns the key of the mount that has claimed or reserved the volume, or "" for none.
// The secrets must be in the workspace, and `login` names them.
func findHolder(h host, w *workspace, v volume, login []string) (string, error) {
	if v.Source.isRBD() {
		return newRBD(w, login).claimKey(v.Source.rbdSpec())
	}
	portal, target, lun := v.Source.iscsiParts()
	var failures []error
	for _, portal := range append([]string{portal}, v.furtherPortals()...) {
		holder, err := discoverHolder(h, iscsiScheme+portal+"/"+target, lun, login)
		if err == nil {
			return holder.key(v.Source)
		}
		failures = append(failures, err)
	}
	return "", fmt.Errorf("cannot find out who holds %s: %w", v.Source, errors.Join(failures...))
}

type lunHolder struct{ State, Key string }

func (holder lunHolder) key(source source) (string, error) {
	if holder.State == "unknown" {
		return "", refused("the target of %s shows no persistent reservations, so nothing would "+
			"stop two nodes from writing at once: use a target that has them", source)
	}
	return holder.Key, nil
}

func discoverHolder(h host, target string, lun int, login []string) (*lunHolder, error) {
	var found struct {
		Errors []string
		LUNs   []struct {
			LUN    int
			Holder *lunHolder
			Error  string
		}
	}
	if err := h.report(&found, append([]string{"discover", target}, optionFlag(login)...)...); err != nil {
		return nil, err
	}
	for _, each := range found.LUNs {
		if each.LUN == lun && each.Holder == nil {
			return nil, errors.New(each.Error)
		}
		if each.LUN == lun {
			return each.Holder, nil
		}
	}
	return nil, errors.New(cmp.Or(strings.Join(found.Errors, "; "), fmt.Sprintf(
		"%s has no LUN %d: give the source as 'bassctl discover' prints it", target, lun)))
}
