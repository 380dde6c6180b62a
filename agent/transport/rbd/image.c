#include "agent/transport/rbd/image.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent/config/rbd_source.h"
#include "common/util.h"

#define MONITOR_PATIENCE_SECONDS "10"
#define MOST_SETTINGS 512

/* These overrule ceph.conf. A pool or an image can overrule them in turn. */
static const struct setting {
    const char *name, *value;
    const char *danger; /* of another value; NULL if it costs only time */
} settings[] = {
    {"rbd_cache", "false", "a finished write would not be durable"},
    {"rbd_persistent_cache_mode", "disabled", "writes would stay on this host"},
    /* It delays writes in order to merge them, which the volume has done already. */
    {"rbd_io_scheduler", "none", NULL},
    /* A write that has timed out may still land, and librados would never say when. */
    {"rados_osd_op_timeout", "0", NULL},
    {"rados_mon_op_timeout", "0", NULL},
    {"client_mount_timeout", MONITOR_PATIENCE_SECONDS, NULL},
};

static const char *user_of(const struct image *image)
{
    return *image->options->ceph_user ? image->options->ceph_user : "admin";
}

int image_fail(const struct image *image, int code, const char *what, struct error *error)
{
    const char *source = image->options->source.text;
    if (code == -EPERM || code == -EACCES)
        return fail(error, code,
                    "Ceph does not let client.%s %s %s: give it the caps mon 'profile rbd' and osd "
                    "'profile rbd pool=%s'",
                    user_of(image), what, source, image->options->source.image.pool);
    return fail(error, code, "cannot %s %s: %s", what, source, strerror(-code));
}

static int configure(struct image *image, struct error *error)
{
    const char *path = image->options->ceph_conf;
    if (*path && access(path, R_OK) < 0)
        return fail_errno(error, "cannot read ceph-conf=%s", path);
    int result = ceph.rados_conf_read_file(image->cluster, *path ? path : NULL);
    if (result == -ENOENT)
        return fail(error, result,
                    "there is no /etc/ceph/ceph.conf: name the cluster's with ceph-conf=FILE");
    if (result < 0)
        return fail(error, result, "Ceph cannot make sense of %s", *path ? path : "its ceph.conf");
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
        if ((result = ceph.rados_conf_set(image->cluster, settings[i].name, settings[i].value)) < 0)
            return fail(error, result, "librados does not take the setting %s", settings[i].name);
    return 0;
}

static int log_in(struct image *image, struct error *error)
{
    int result = ceph.rados_connect(image->cluster);
    switch (result) {
    case 0:
        return 0;
    case -ETIMEDOUT:
        return fail(error, result,
                    "no Ceph monitor has answered in " MONITOR_PATIENCE_SECONDS
                    " s: check mon_host in ceph.conf, and the network");
    case -EPERM:
    case -EACCES:
        return fail(error, result,
                    "Ceph does not accept client.%s: check ceph-user, and its key in the keyring "
                    "that ceph.conf names",
                    user_of(image));
    default:
        return fail(error, result,
                    "cannot log in to Ceph as client.%s (%s): ceph.conf must name mon_host, and a "
                    "keyring with that user's key",
                    user_of(image), strerror(-result));
    }
}

int image_connect(struct image *image, struct error *error)
{
    const struct image_name *name = &image->options->source.image;
    int result = ceph_load(error);
    if (result < 0)
        return result;
    if ((result = ceph.rados_create(&image->cluster, user_of(image))) < 0)
        return image_fail(image, result, "make a client for", error);
    if ((result = configure(image, error) ?: log_in(image, error)) < 0)
        return result;
    snprintf(image->client, sizeof image->client, "client.%" PRIu64,
             ceph.rados_get_instance_id(image->cluster));

    result = ceph.rados_ioctx_create(image->cluster, name->pool, &image->pool);
    if (result == -ENOENT)
        return fail(error, result, "Ceph has no pool '%s': 'ceph osd pool ls' lists them",
                    name->pool);
    if (result < 0)
        return image_fail(image, result, "use the pool of", error);
    ceph.rados_ioctx_set_namespace(image->pool, name->namespace);
    return 0;
}

int image_open(struct image *image, struct error *error)
{
    const struct source *source = &image->options->source;
    const char *snapshot = *source->image.snapshot ? source->image.snapshot : NULL;
    rbd_image_t handle;
    int result;
    if (*image->id)
        result = (image->is_for_reading ? ceph.rbd_open_by_id_read_only : ceph.rbd_open_by_id)(
            image->pool, image->id, &handle, snapshot);
    else
        result = (image->is_for_reading ? ceph.rbd_open_read_only : ceph.rbd_open)(
            image->pool, source->image.image, &handle, snapshot);
    if (result == -ENOENT)
        return fail(error, result, "%s does not exist: 'rbd ls --long' lists images and snapshots",
                    source->text);
    if (result < 0)
        return image_fail(image, result, "open", error);
    image->handle = handle;
    result = ceph.rbd_set_image_notification(handle, image->completion_fd, EVENT_TYPE_EVENTFD);
    return result < 0 ? image_fail(image, result, "watch", error) : 0;
}

int image_identify(struct image *image, struct error *error)
{
    const char *snapshot = image->options->source.image.snapshot;
    char cluster[64], identity[IMAGE_IDENTITY_SIZE];
    if (ceph.rbd_get_id(image->handle, image->id, sizeof image->id) < 0)
        return fail(error, -EINVAL, "%s is of RBD's old format 1: convert it with 'rbd migration'",
                    image->options->source.text);
    int result = ceph.rados_cluster_fsid(image->cluster, cluster, sizeof cluster);
    if (result >= 0 && *snapshot)
        result = ceph.rbd_snap_get_id(image->handle, snapshot, &image->snapshot_id);
    if (result < 0)
        return image_fail(image, result, "identify", error);
    snprintf(identity, sizeof identity, "rbd %s %" PRId64 " %s %" PRIu64, cluster,
             ceph.rados_ioctx_get_id(image->pool), image->id, image->snapshot_id);
    if (*image->identity && strcmp(identity, image->identity) != 0)
        return fail(error, -ESTALE, "a different image or snapshot answers at %s now",
                    image->options->source.text);
    memcpy(image->identity, identity, sizeof identity);
    return 0;
}

char *image_header(const struct image *image)
{
    return g_strconcat("rbd_header.", image->id, NULL);
}

int image_check_snapshot(const struct image *image, struct error *error)
{
    if (!*image->options->source.image.snapshot)
        return 0;
    g_autofree char *header = image_header(image);
    uint64_t id = GUINT64_TO_LE(image->snapshot_id);
    char name[2 * CEPH_NAME_SIZE];
    int result = ceph.rados_exec(image->pool, header, "rbd", "get_snapshot_name", (char *)&id,
                                 sizeof id, name, sizeof name);
    return result < 0 && result != -ERANGE ? image_fail(image, result, "find", error) : 0;
}

int image_close(struct image *image, struct error *error)
{
    int result = image->handle ? ceph.rbd_close(g_steal_pointer(&image->handle)) : 0;
    return result < 0 ? image_fail(image, result, "close", error) : 0;
}

int image_size(const struct image *image, uint64_t *size, struct error *error)
{
    uint64_t bytes;
    int result = ceph.rbd_get_size(image->handle, &bytes);
    if (result < 0)
        return image_fail(image, result, "read the size of", error);
    *size = round_down(bytes, IMAGE_SECTOR_SIZE);
    return 0;
}

static int check_setting(const struct image *image, const rbd_config_option_t *found,
                         struct error *error)
{
    const struct source *source = &image->options->source;
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++) {
        const struct setting *wanted = &settings[i];
        if (!wanted->danger || strcmp(found->name, wanted->name) != 0 ||
            strcmp(found->value, wanted->value) == 0)
            continue;
        g_autofree char *spec = rbd_source_quote(source);
        return fail(error, -EINVAL, "with %s=%s on %s, %s: run 'rbd config image set %s %s %s'",
                    found->name, found->value, source->text, wanted->danger, spec, wanted->name,
                    wanted->value);
    }
    return 0;
}

int image_check_fit_for_writing(const struct image *image, struct error *error)
{
    const struct source *source = &image->options->source;
    uint64_t features;
    int result = ceph.rbd_get_features(image->handle, &features);
    if (result < 0)
        return image_fail(image, result, "read the features of", error);
    if (!(features & RBD_FEATURE_EXCLUSIVE_LOCK)) {
        g_autofree char *spec = rbd_source_quote(source);
        return fail(error, -EOPNOTSUPP,
                    "%s has no exclusive lock, so a second writer could not be refused: run 'rbd "
                    "feature enable %s exclusive-lock'",
                    source->text, spec);
    }

    rbd_config_option_t found[MOST_SETTINGS];
    int count = MOST_SETTINGS;
    if ((result = ceph.rbd_config_image_list(image->handle, found, &count)) < 0)
        return image_fail(image, result, "read the settings of", error);
    result = 0;
    for (int i = 0; i < count && result == 0; i++)
        result = check_setting(image, &found[i], error);
    ceph.rbd_config_image_list_cleanup(found, count);
    return result;
}
