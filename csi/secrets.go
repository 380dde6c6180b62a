// Kubernetes Secrets, as the files that BASS and Ceph read. No key or password goes anywhere else.

package main

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
)

const (
	chapFile    = "credentials"
	cephFile    = "ceph.conf"
	keyringFile = "keyring"
)

var (
	chapKeys   = []string{"username", "password", "target-username", "target-password"}
	secretKeys = []string{"key", "password", "target-password"}

	monitorList = wholly(`[\w\[][\w.:/\[\], -]*`)
	cephUser    = wholly(`\w[\w.@-]*`)
)

// A Secret that was made from a file, or with echo, ends in a newline.
func secretValue(secrets map[string]string, key string) string {
	return strings.TrimRight(secrets[key], "\r\n")
}

func withoutSecrets(message string, secrets map[string]string) string {
	var values []string
	for _, key := range secretKeys {
		if value := secretValue(secrets, key); value != "" {
			values = append(values, value)
		}
	}
	// The longest first, since one may contain another.
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) })
	for _, value := range values {
		message = strings.ReplaceAll(message, value, "(secret)")
	}
	return message
}

// storeLogin writes the secrets to the workspace, and returns the BASS options that name them.
func storeLogin(w *workspace, source source, secrets map[string]string) ([]string, error) {
	if source.isRBD() {
		user, err := storeCephLogin(w, secrets)
		return []string{"ceph-conf=" + w.path(cephFile), "ceph-user=" + user}, err
	}
	if len(secrets) == 0 {
		return nil, nil
	}
	text, err := chapText(secrets)
	if err != nil {
		return nil, err
	}
	return []string{"credentials=" + w.path(chapFile)}, w.write(chapFile, text)
}

func chapText(secrets map[string]string) (string, error) {
	text := ""
	for _, key := range slices.Sorted(maps.Keys(secrets)) {
		// A misspelt key would otherwise turn mutual CHAP off.
		if !slices.Contains(chapKeys, key) {
			return "", invalid("the Secret of an iSCSI volume has the key %q: use only %s",
				key, strings.Join(chapKeys, ", "))
		}
		value, ok := quoted(secretValue(secrets, key))
		if !ok {
			return "", invalid("the Secret's %s has a control character, or every kind of quote: "+
				"choose another", key)
		}
		text += key + " = " + value + "\n"
	}
	return text, nil
}

// BASS's files have several kinds of quotes, and no escapes.
func quoted(value string) (string, bool) {
	if strings.ContainsFunc(value, unicode.IsControl) {
		return "", false
	}
	for _, quotes := range [][2]string{{`"`, `"`}, {`'`, `'`}, {"\u201c", "\u201d"}} {
		if !strings.Contains(value, quotes[1]) {
			return quotes[0] + value + quotes[1], true
		}
	}
	return "", false
}

type cephLogin struct{ monitors, user, key string }

func parseCephLogin(secrets map[string]string) (cephLogin, error) {
	login := cephLogin{
		monitors: secretValue(secrets, "monitors"),
		user:     strings.TrimPrefix(secretValue(secrets, "user"), "client."),
		key:      secretValue(secrets, "key"),
	}
	switch {
	case len(secrets) == 0:
		return login, invalid("the call came without Ceph's Secret: name it in the StorageClass, " +
			"VolumeSnapshotClass or PersistentVolume")
	case !monitorList.MatchString(login.monitors):
		return login, invalid("the Secret's monitors must be addresses, with commas between them")
	case !cephUser.MatchString(login.user):
		return login, invalid("the Secret's user must be the name of a Ceph user")
	case !isCephKey(login.key):
		return login, invalid("the Secret's key must be what 'ceph auth get-key' prints")
	}
	return login, nil
}

// Ceph's library logs a key that it cannot decode, such as one that has lost its last letters.
func isCephKey(key string) bool {
	const cipherAt, lengthAt, secretAt = 0, 10, 12
	const aes, aesBytes = 1, 16
	data, err := base64.StdEncoding.DecodeString(key)
	if err != nil || strings.ContainsFunc(key, unicode.IsControl) || len(data) < secretAt+aesBytes {
		return false
	}
	return binary.LittleEndian.Uint16(data[cipherAt:]) >= aes &&
		int(binary.LittleEndian.Uint16(data[lengthAt:])) == len(data)-secretAt
}

func storeCephLogin(w *workspace, secrets map[string]string) (user string, err error) {
	login, err := parseCephLogin(secrets)
	if err != nil {
		return "", err
	}
	keyring := fmt.Sprintf("[client.%s]\nkey = %s\n", login.user, login.key)
	if err := w.write(keyringFile, keyring); err != nil {
		return "", err
	}
	conf := fmt.Sprintf("[global]\nmon_host = %s\nkeyring = %s\n", login.monitors, w.path(keyringFile))
	return login.user, w.write(cephFile, conf)
}
