// The names of the images that the driver creates. A claim's name only enters them as a hash, and
// an ID is the image's URL.

package main

import (
	"crypto/sha256"
	"encoding/hex"
)

const (
	volumePrefix   = "bass-csi-volume-"
	snapshotPrefix = "bass-csi-snapshot-"

	// So that an ID has at most the 128 bytes that the specification allows.
	maxPoolBytes = 64
)

var (
	poolName   = wholly(poolPattern)
	volumeID   = wholly(rbdScheme + `(` + poolPattern + `)/(` + volumePrefix + `[0-9a-f]{32})`)
	snapshotID = wholly(rbdScheme + `(` + poolPattern + `)/(` + snapshotPrefix + `[0-9a-f]{32})`)
)

// An image holds one volume or one snapshot.
type image struct {
	pool string // POOL or POOL/NAMESPACE
	name string
}

func (i image) spec() string { return i.pool + "/" + i.name }
func (i image) id() string   { return rbdScheme + i.spec() }

// draft is where the image is prepared. It gets its own name only once it is complete.
func (i image) draft() image { return image{i.pool, i.name + ".new"} }

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

func checkPool(pool string) error {
	if !poolName.MatchString(pool) || len(pool) > maxPoolBytes {
		return invalid("the parameter pool must be POOL or POOL/NAMESPACE, of at most %d letters, "+
			"digits, '_', '.' and '-'", maxPoolBytes)
	}
	return nil
}

func volumeImage(pool, name string) image   { return image{pool, volumePrefix + digest(name)} }
func snapshotImage(pool, name string) image { return image{pool, snapshotPrefix + digest(name)} }

func parseVolumeID(id string) (image, error) {
	if parts := volumeID.FindStringSubmatch(id); parts != nil {
		return image{parts[1], parts[2]}, nil
	}
	return image{}, notFound("%q is not a volume that bass-csi has created", id)
}

func parseSnapshotID(id string) (image, error) {
	if parts := snapshotID.FindStringSubmatch(id); parts != nil {
		return image{parts[1], parts[2]}, nil
	}
	return image{}, notFound("%q is not a snapshot that bass-csi has created", id)
}
