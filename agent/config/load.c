#include "agent/config/load.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/config/file.h"
#include "agent/config/ini.h"
#include "agent/config/keys.h"
#include "agent/config/parse.h"
#include "agent/config/source.h"
#include "agent/config/values.h"
#include "agent/mount/device_name.h"
#include "common/util.h"

#define HOST_INITIATOR_FILE "/etc/iscsi/initiatorname.iscsi"
#define PIPE_PATIENCE_US (5 * US_PER_SECOND)
#define FALLBACK_INITIATOR_PREFIX "iqn.2016-10.invalid.bass:"

struct small_file {
    char data[64 * KIB];
    size_t size;
    mode_t mode;
};

/* A pipe will do, as from a program that hands out secrets, but is not waited for for ever. */
static int read_small_file(const char *path, struct small_file *file, struct error *error)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode))
        return fail(error, -EINVAL, "%s is not a regular file", path);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(error, "cannot open %s", path);
    file->mode = status.st_mode;

    uint64_t deadline_us = now_us() + PIPE_PATIENCE_US;
    for (file->size = 0; file->size < sizeof file->data;) {
        if (poll_until(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, deadline_us) == 0)
            return fail(error, -ETIMEDOUT, "%s is a pipe that nobody finishes writing to", path);
        ssize_t count = read(fd, file->data + file->size, sizeof file->data - file->size);
        if (count <= 0)
            return count < 0 ? fail_errno(error, "cannot read %s", path) : 0;
        file->size += (size_t)count;
    }
    return fail(error, -EFBIG, "%s is too large to be a configuration or credentials file", path);
}

/* A relative path in a configuration file starts beside that file. */
static int anchor_path(const char *config_path, const char *key, const char *path,
                       struct options *options, struct error *error)
{
    if (!*path || *path == '/')
        return 0;
    g_autofree char *directory = g_path_get_dirname(config_path);
    g_autofree char *beside = g_build_filename(directory, path, NULL);
    return options_set(options, key, beside, error);
}

static int load_config(const char *path, struct options *options, struct error *error)
{
    struct small_file file = {0};
    int result = read_small_file(path, &file, error);
    if (result == 0)
        result = config_parse(path, file.data, file.size, options, error);
    if (result == 0)
        result = anchor_path(path, "credentials", options->credentials_path, options, error);
    if (result == 0)
        result = anchor_path(path, "ceph-conf", options->ceph_conf, options, error);
    if (result == 0)
        result = anchor_path(path, "cache", options->cache_directory, options, error);
    return result;
}

static int visit_for_mountpoint(const struct ini_line *line, void *context, struct error *error)
{
    (void)error;
    char **mountpoint = context;
    g_autofree char *key = option_key_normalize(line->key ?: "");
    if (!*mountpoint && strcmp(key, "mountpoint") == 0 && line->value && *line->value == '/')
        *mountpoint = g_strdup(line->value);
    const char *name = line->value ? basename(line->value) : "";
    if (!*mountpoint && strcmp(key, "device") == 0 && is_plain_name(name))
        *mountpoint = g_build_filename(device_directory(), name, NULL);
    return 0;
}

char *config_peek_mountpoint(const char *path)
{
    struct small_file file = {0};
    struct error ignored;
    char *mountpoint = NULL;
    if (read_small_file(path, &file, &ignored) == 0)
        ini_walk(path, file.data, file.size, visit_for_mountpoint, &mountpoint, &ignored);
    return mountpoint;
}

static int load_arguments(const struct invocation *invocation, struct options *options,
                          struct error *error)
{
    options_init(options);
    if (invocation->host)
        return source_parse_host(invocation->host, &options->source, error);
    int result = options_set(options, "source", invocation->source, error);
    if (result == 0 && invocation->mountpoint)
        result = options_set(options, "mountpoint", invocation->mountpoint, error);
    return result;
}

int options_load(const struct invocation *invocation, struct options *options, struct error *error)
{
    const char *path = invocation->config_path;
    int result =
        path ? load_config(path, options, error) : load_arguments(invocation, options, error);
    return result ?: options_amend(invocation, options, error);
}

int options_amend(const struct invocation *invocation, struct options *options, struct error *error)
{
    const char *path = invocation->config_path;
    int result = invocation->list ? options_parse_list(invocation->list, options, error) : 0;
    if (result < 0)
        return result;

    struct error cause;
    result = options_validate(options, &cause);
    if (result == 0 && invocation->attach && *options->mountpoint)
        result = fail(&cause, -EINVAL, "it has a mountpoint: to attach that LUN, give its source");
    options->overlay &= !invocation->attach && !*options->device_name;
    if (*options->device_name)
        snprintf(options->mountpoint, sizeof options->mountpoint, "%s/%s", device_directory(),
                 options->device_name);
    if (result == 0)
        result = options_check_memory(options, &cause);
    return result < 0 ? fail(error, result, "%s%s%s", path ?: "", path ? ": " : "", cause.text) : 0;
}

static int load_credentials(struct options *options, struct error *error)
{
    const char *path = options->credentials_path;
    struct small_file file = {0};
    int result = read_small_file(path, &file, error);
    if (result < 0)
        return result;
    if (file.mode & (S_IROTH | S_IWOTH))
        return fail(error, -EPERM, "the credentials file %s is open to every user: chmod 600 it",
                    path);
    return credentials_parse(path, file.data, file.size, &options->credentials, error);
}

static int visit_initiator_file(const struct ini_line *line, void *context, struct error *error)
{
    if (!line->key || g_ascii_strcasecmp(line->key, "InitiatorName") != 0)
        return 0;
    return options_set(context, "initiator-name", line->value, error);
}

static void find_initiator_name(struct options *options)
{
    struct small_file file = {0};
    struct error ignored;
    if (read_small_file(HOST_INITIATOR_FILE, &file, &ignored) == 0)
        ini_walk(HOST_INITIATOR_FILE, file.data, file.size, visit_initiator_file, options,
                 &ignored);
    if (*options->initiator_name)
        return;

    /* The machine ID is confidential, so the name shows only a keyed hash of it. */
    g_autofree char *machine = NULL;
    g_file_get_contents("/etc/machine-id", &machine, NULL, NULL);
    const char *identity = machine && *machine ? machine : g_get_host_name();
    g_autofree char *hash = g_compute_hmac_for_string(G_CHECKSUM_SHA256, (const guchar *)identity,
                                                      strlen(identity), "bass initiator", -1);
    snprintf(options->initiator_name, sizeof options->initiator_name,
             FALLBACK_INITIATOR_PREFIX "%.16s", hash);
}

int options_complete(struct options *options, struct error *error)
{
    if (options->source.kind == SOURCE_ISCSI && !*options->initiator_name)
        find_initiator_name(options);
    bool lacks_secrets = *options->credentials_path && !*options->credentials.session.username;
    return lacks_secrets ? load_credentials(options, error) : 0;
}
