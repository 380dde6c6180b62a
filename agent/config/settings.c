#include "agent/config/settings.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <string.h>

#include "agent/config/directories.h"
#include "agent/config/keys.h"

/* An empty value is one that was not given. */
static void add_text(GStrvBuilder *settings, const char *key, const char *value)
{
    g_autofree char *setting = g_strconcat(key, "=", value, NULL);
    if (*value)
        g_strv_builder_add(settings, setting);
}

static void add_number(GStrvBuilder *settings, const char *key, uint64_t number)
{
    g_autofree char *value = g_strdup_printf("%" PRIu64, number);
    add_text(settings, key, value);
}

static void add_switch(GStrvBuilder *settings, const char *key, bool on)
{
    add_text(settings, key, on ? "on" : "off");
}

static void add_duration(GStrvBuilder *settings, const char *key, uint64_t duration_us)
{
    g_autofree char *seconds = g_strdup_printf(
        "%" PRIu64 ".%06" PRIu64, duration_us / US_PER_SECOND, duration_us % US_PER_SECOND);
    add_text(settings, key, duration_us == TIMEOUT_INFINITE ? "infinity" : seconds);
}

static void add_overlay(GStrvBuilder *settings, const struct options *options)
{
    g_auto(GStrv) directories = overlay_option_directories(options);
    g_autofree char *list = g_strjoinv(":", directories);
    /* With the colon, a directory that is named "on" is no switch. */
    g_autofree char *value = g_strconcat(list, ":", NULL);
    if (options_have_scope(options))
        add_text(settings, "overlay", value);
    else
        add_switch(settings, "overlay", options->overlay);
}

/* The kernel has been told of these, or they say what is mounted. */
static void add_fixed(GStrvBuilder *settings, const struct options *options)
{
    add_text(settings, "source", options->source.text);
    add_text(settings, "mountpoint", *options->device_name ? "" : options->mountpoint);
    add_text(settings, "device", options->device_name);
    add_overlay(settings, options);
    add_switch(settings, "idmap", options->idmap);
    if (options->partition)
        add_number(settings, "partition", options->partition);
    add_text(settings, "uuid", options->uuid);
    add_text(settings, "fs-options", options->fs_options);
    add_switch(settings, "ro", options->read_only);
}

static void add_for_lun(GStrvBuilder *settings, const struct options *options)
{
    for (unsigned i = 0; i < options->portal_count; i++)
        add_text(settings, "portal", options->portals[i]);
    add_text(settings, "credentials", options->credentials_path);
    add_text(settings, "initiator-name", options->initiator_name);
    add_text(settings, "ceph-conf", options->ceph_conf);
    add_text(settings, "ceph-user", options->ceph_user);
    add_switch(settings, "takeover", options->takeover);
    if (options->cache_size_bytes)
        add_number(settings, "cache-size", options->cache_size_bytes);
}

static void add_tuning(GStrvBuilder *settings, const struct options *options)
{
    static const char *const policies[] = {
        [ABSORB_AUTO] = "auto", [ABSORB_ALWAYS] = "always", [ABSORB_NEVER] = "never"};
    add_text(settings, "absorb",
             options->absorb == ABSORB_GLOBS ? options->absorb_globs : policies[options->absorb]);
    if (options->mailbox >= 0)
        add_number(settings, "mailbox", options->mailbox);
    else
        add_text(settings, "mailbox", options->mailbox == MAILBOX_AUTO ? "auto" : "off");
    if (*options->cache_directory)
        add_text(settings, "cache", options->cache_directory);
    else
        add_switch(settings, "cache", options->cache);
    add_number(settings, "memory", options->memory_bytes);
    add_duration(settings, "max-age", options->max_age_us);
    add_duration(settings, "timeout", options->timeout_us);
    add_switch(settings, "barriers", options->barriers);
    add_switch(settings, "prefetch", options->prefetch);
    add_switch(settings, "bpf", options->bpf);
    add_switch(settings, "diff", options->diff);
    add_switch(settings, "compress", options->compress);
    add_switch(settings, "dedup", options->dedup);
    add_text(settings, "log-level", options->log_level == LOG_LEVEL_DEBUG ? "debug" : "info");
}

char **settings_of(const struct options *options)
{
    g_autoptr(GStrvBuilder) settings = g_strv_builder_new();
    add_fixed(settings, options);
    add_tuning(settings, options);
    if (options->source.kind != SOURCE_DIRECTORY)
        add_for_lun(settings, options);
    return g_strv_builder_end(settings);
}

static char *key_of(const char *setting)
{
    return g_strndup(setting, strcspn(setting, "="));
}

int settings_parse(const char *const *settings, struct options *options, struct error *error)
{
    options_init(options);
    for (; *settings; settings++) {
        g_autofree char *key = key_of(*settings);
        const char *equals = strchr(*settings, '=');
        int result = options_set(options, key, equals ? equals + 1 : NULL, error);
        if (result < 0)
            return result;
    }
    return 0;
}

static char **fixed_settings_of(const struct options *options)
{
    g_autoptr(GStrvBuilder) settings = g_strv_builder_new();
    add_fixed(settings, options);
    return g_strv_builder_end(settings);
}

static void add_keys_of_missing(GPtrArray *keys, char **settings, char **others)
{
    for (; *settings; settings++) {
        g_autofree char *key = key_of(*settings);
        if (!g_strv_contains((const char *const *)others, *settings) &&
            !g_ptr_array_find_with_equal_func(keys, key, g_str_equal, NULL))
            g_ptr_array_add(keys, g_steal_pointer(&key));
    }
}

int settings_check_change(const struct options *running, const struct options *wanted,
                          struct error *error)
{
    g_auto(GStrv) before = fixed_settings_of(running), after = fixed_settings_of(wanted);
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    add_keys_of_missing(keys, before, after);
    add_keys_of_missing(keys, after, before);
    if (keys->len == 0)
        return 0;
    bool are_flags = running->read_only != wanted->read_only ||
                     strcmp(running->fs_options, wanted->fs_options) != 0;
    g_ptr_array_add(keys, NULL);
    g_autofree char *names = g_strjoinv(", ", (char **)keys->pdata);
    return fail(error, -EINVAL, "%s cannot change while mounted%s", names,
                are_flags ? " ('mount -o remount' changes ro, nosuid, nodev and noexec)" : "");
}
