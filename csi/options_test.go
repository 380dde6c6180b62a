package main

import (
	"slices"
	"strings"
	"testing"
)

func TestAllowedOptions(t *testing.T) {
	want := []string{"absorb=*.wsp:mail/*", "memory=1.5G", "cache=off", "portal=[2001:db8::7]:3260",
		"timeout=infinity", "partition=2", "mailbox=off"}
	got, err := parseOptions(strings.Join(want, " ,\n") + ",\n")
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestRefusedOptions(t *testing.T) {
	for _, list := range []string{
		"cache=/etc", "cache=etc", "cache=./on", "cache-size=1G", "credentials=/etc/shadow",
		"ceph-conf=/etc/ceph/ceph.conf", "ceph-user=admin", "mountpoint=/etc", "source=/", "device=x",
		"overlay=../..", "takeover", "TAKEOVER", "takeover=on", "remount", "initiator-name=iqn.x",
		"fs-options=noatime", "memory=1G,takeover", "memory=1G\ntakeover", "memory=1G takeover",
		`absorb="*.a`, "absorb=$HOME/*", "portal=user:secret@host", "memory=", "x-memory=1G",
	} {
		if words, err := parseOptions(list); err == nil {
			t.Errorf("%q was taken as %q", list, words)
		}
	}
}

func TestRefusedMountFlags(t *testing.T) {
	for _, flag := range []string{
		"journal_path=/dev/sda", "journal_dev=2049", "logdev=/dev/sda", "rtdev=/dev/sda", "nobarrier",
		"usrjquota=../x", "errors=panic", "bind", "noatime,takeover", "commit=5\ncache=/",
	} {
		if _, err := parseMountFlags([]string{"noatime", flag}); err == nil {
			t.Errorf("%q was taken", flag)
		}
	}
}

func TestARefusalDoesNotRepeatTheValue(t *testing.T) {
	_, err := parseOptions("password=horse")
	if err == nil || strings.Contains(err.Error(), "horse") || !strings.Contains(err.Error(), "password") {
		t.Errorf("got %v", err)
	}
}
