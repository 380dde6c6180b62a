package main

import (
	"strings"
	"testing"
)

func TestSources(t *testing.T) {
	for url, allowed := range map[string]bool{
		"iscsi://192.0.2.10/iqn.2026-01.com.example:data/1": true,
		"iscsi://[2001:db8::7]:3260/iqn.x/257":              true,
		"rbd://pool/image":                                  true,
		"rbd://pool/namespace/image@snapshot":               true,
		"/etc":                                              false,
		"etc":                                               false,
		"/x/rbd://pool/image":                               false,
		"iscsi://user%secret@host/iqn.x/1":                  false,
		"iscsi://host/iqn.x/1\n":                            false,
		"rbd://pool/../image":                               false,
		"rbd://-c/image":                                    false,
		"rbd://pool/a/b/c":                                  false,
		"rbd://pool/image,takeover":                         false,
	} {
		if _, err := parseSource(url); (err == nil) != allowed {
			t.Errorf("%q: got %v", url, err)
		}
	}
}

func TestPools(t *testing.T) {
	for _, pool := range []string{
		"", "-p", "a/-b", "..", "a/..", "a/b/c", "a@b", "a/", "a b", "a\n",
		strings.Repeat("a", maxPoolBytes+1),
	} {
		if checkPool(pool) == nil {
			t.Errorf("%q was taken", pool)
		}
	}
}

func TestAnIDLeadsBackToItsImage(t *testing.T) {
	pool := "pool/" + strings.Repeat("n", maxPoolBytes-len("pool/"))
	volume, snapshot := volumeImage(pool, "../x@y"), snapshotImage(pool, "../x@y")
	if got, err := parseVolumeID(volume.id()); got != volume {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := parseSnapshotID(snapshot.id()); got != snapshot || len(snapshot.id()) > 128 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestOtherTextIsNoVolumeID(t *testing.T) {
	name := volumeImage("pool", "claim").name
	for _, id := range []string{
		"rbd://pool/image", "pool/" + name, "rbd://pool/../" + name, "rbd://-p/" + name,
		"rbd://pool/" + name + "@x", "rbd://pool/" + name + "\n", "rbd://pool/" + name + "/image",
		"rbd://pool/" + name + ".new", snapshotImage("pool", "claim").id(),
	} {
		if _, err := parseVolumeID(id); !isNotFound(err) {
			t.Errorf("%q: got %v", id, err)
		}
	}
}

func TestACreatedVolumeCannotBePointedElsewhere(t *testing.T) {
	if got, err := sourceOf(volumeImage("pool", "claim").id(), "rbd://pool/other"); err == nil {
		t.Errorf("got %q", got)
	}
}
