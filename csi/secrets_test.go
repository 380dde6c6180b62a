package main

import (
	"encoding/base64"
	"testing"
)

// An AES key of zeros.
var cephKey = base64.StdEncoding.EncodeToString([]byte{0: 1, 10: 16, 27: 0})

func cephSecrets(key, value string) map[string]string {
	secrets := map[string]string{"monitors": "[v2:192.0.2.1:3300], mon", "user": "k8s", "key": cephKey}
	secrets[key] = value
	return secrets
}

func TestCephLoginAsPeopleWriteIt(t *testing.T) {
	for key, value := range map[string]string{"user": "client.k8s", "key": cephKey + "\n"} {
		login, err := parseCephLogin(cephSecrets(key, value))
		if err != nil || login.user != "k8s" || login.key != cephKey {
			t.Errorf("%s: got %v, %v", key, login, err)
		}
	}
}

func TestRefusedCephLogins(t *testing.T) {
	for _, bad := range [][2]string{
		{"monitors", ""}, {"monitors", "mon\nlog_file = /etc/passwd"}, {"monitors", "$name"},
		{"user", ""}, {"user", "k8s,takeover"}, {"user", "k8s]\n[global"}, {"user", "-c"},
		{"key", ""}, {"key", cephKey[:36]}, {"key", cephKey[:20] + "\n" + cephKey[20:]},
		{"key", base64.StdEncoding.EncodeToString([]byte{0: 1, 10: 32, 27: 0})},
	} {
		if _, err := parseCephLogin(cephSecrets(bad[0], bad[1])); err == nil {
			t.Errorf("%q was taken", bad)
		}
	}
}

func TestRefusedChapSecrets(t *testing.T) {
	for _, bad := range [][2]string{
		{"password", "a\ntarget-password = b"}, {"password", "\"'\u201d"}, {"target_password", "a"},
	} {
		if text, err := chapText(map[string]string{"username": "node", bad[0]: bad[1]}); err == nil {
			t.Errorf("%q became %q", bad, text)
		}
	}
}

func TestOneSecretWithinAnotherIsHiddenWhole(t *testing.T) {
	secrets := map[string]string{"username": "node", "password": "horse", "target-password": "horse-shoe"}
	if got := withoutSecrets("node horse horse-shoe", secrets); got != "node (secret) (secret)" {
		t.Errorf("got %q", got)
	}
}
