#include "agent/config/file.h"

#include <errno.h>
#include <glib.h>
#include <string.h>

#include "agent/config/ini.h"
#include "agent/config/keys.h"
#include "agent/config/source.h"
#include "agent/mount/fs_options.h"

struct config_state {
    struct options options;
    GHashTable *seen; /* from each key to the number of its line */
};

static int check_value(const char *key, const struct options *options, struct error *error)
{
    const char *path = NULL;
    if (strcmp(key, "mountpoint") == 0)
        path = options->mountpoint;
    else if (strcmp(key, "source") == 0 && options->source.kind == SOURCE_DIRECTORY)
        path = options->source.text;
    if (path && *path != '/')
        return fail(
            error, -EINVAL, "the %s must be %san absolute path", key,
            path == options->mountpoint ? "" : "iscsi://HOST[:PORT]/IQN/LUN, rbd://POOL/IMAGE or ");

    g_auto(FsOptions) fs = {0};
    return strcmp(key, "fs-options") == 0 ? fs_options_parse(options->fs_options, 0, &fs, error)
                                          : 0;
}

static int visit_config(const struct ini_line *line, void *context, struct error *error)
{
    struct config_state *state = context;
    if (line->section) {
        if (g_ascii_strcasecmp(line->section, "volume") == 0)
            return 0;
        return fail(error, -EINVAL, "unknown section [%.64s]: the only one is [volume]",
                    line->section);
    }

    g_autofree char *key = option_key_normalize(line->key);
    unsigned earlier = GPOINTER_TO_UINT(g_hash_table_lookup(state->seen, key));
    if (earlier && !option_key_adds_up(key))
        return fail(error, -EINVAL, "%s is already set on line %u; a file describes one volume",
                    key, earlier);
    g_hash_table_insert(state->seen, g_strdup(key), GUINT_TO_POINTER(line->number));

    int result = options_set(&state->options, key, line->value, error);
    return result < 0 ? result : check_value(key, &state->options, error);
}

int config_parse(const char *name, const char *data, size_t size, struct options *options,
                 struct error *error)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct config_state state = {.seen = seen};
    options_init(&state.options);
    int result = ini_walk(name, data, size, visit_config, &state, error);
    if (result < 0)
        return result;
    if (!*state.options.source.text)
        return fail(error, -EINVAL, "%s: [volume] has no source", name);
    if (!*state.options.mountpoint && !*state.options.device_name)
        return fail(error, -EINVAL, "%s: [volume] has no mountpoint, and no device in its place",
                    name);
    *options = state.options;
    return 0;
}

/* The second spellings are open-iscsi's. */
static char *chap_field(struct chap *chap, const char *key)
{
    if (strcmp(key, "username") == 0)
        return chap->username;
    if (strcmp(key, "password") == 0)
        return chap->password;
    if (strcmp(key, "target-username") == 0 || strcmp(key, "username-in") == 0)
        return chap->target_username;
    if (strcmp(key, "target-password") == 0 || strcmp(key, "password-in") == 0)
        return chap->target_password;
    return NULL;
}

/* Whose line of iscsid.conf this is, and its name there; NULL if it is not about CHAP at all. */
static struct chap *chap_of(struct credentials *credentials, const char **key)
{
    static const char session[] = "node.session.auth.", discovery[] = "discovery.sendtargets.auth.";
    if (g_str_has_prefix(*key, discovery)) {
        *key += strlen(discovery);
        return &credentials->discovery;
    }
    if (g_str_has_prefix(*key, session))
        *key += strlen(session);
    else if (g_regex_match_simple("^(node|discovery|iscsid|iface)\\.", *key, 0, 0))
        return NULL;
    return &credentials->session;
}

static int check_method(const struct ini_line *line, bool of_session, struct error *error)
{
    if (!of_session || (line->value && strcasestr(line->value, "CHAP")))
        return 0;
    return fail(error, -EINVAL,
                "authmethod is not CHAP: for a target without it, leave out credentials=");
}

static int visit_credentials(const struct ini_line *line, void *context, struct error *error)
{
    if (line->section)
        return 0;
    struct credentials *credentials = context;
    g_autofree char *whole_key = option_key_normalize(line->key);
    const char *key = whole_key;
    struct chap *chap = chap_of(credentials, &key);
    if (!chap || strcmp(key, "chap-algs") == 0)
        return 0;
    if (strcmp(key, "authmethod") == 0)
        return check_method(line, chap == &credentials->session, error);

    char *field = chap_field(chap, key);
    if (!field || !line->value)
        return fail(error, -EINVAL,
                    "expected username, password, target-username or target-password, then = and "
                    "the value");
    /* These two are how iscsiadm shows a record. */
    if (key != whole_key && strcmp(line->value, "<empty>") == 0)
        return 0;
    if (key != whole_key && strcmp(line->value, "********") == 0)
        return fail(error, -EINVAL, "iscsiadm has hidden the %s: its --show prints it", key);
    if (*field)
        return fail(error, -EINVAL, "%s is given twice", key);
    if (line->cut_at_comment)
        return fail(error, -EINVAL,
                    "the # or ; could start a comment or belong to the %s: put the value in quotes",
                    key);
    if (!*line->value || strlen(line->value) >= CHAP_FIELD_SIZE)
        return fail(error, -EINVAL, "the %s must have 1 to %d bytes", key, CHAP_FIELD_SIZE - 1);
    g_strlcpy(field, line->value, CHAP_FIELD_SIZE);
    return 0;
}

static int check_chap(const char *name, const struct chap *chap, struct error *error)
{
    if (!*chap->username || !*chap->password)
        return fail(error, -EINVAL, "%s: CHAP needs both a username and a password", name);
    if (!*chap->target_username != !*chap->target_password)
        return fail(error, -EINVAL,
                    "%s: mutual CHAP needs both a target-username and a target-password", name);
    return 0;
}

int credentials_parse(const char *name, const char *data, size_t size,
                      struct credentials *credentials, struct error *error)
{
    struct credentials parsed = {0};
    int result = ini_walk(name, data, size, visit_credentials, &parsed, error);
    bool for_discovery = *parsed.discovery.username || *parsed.discovery.password;
    if (result == 0 && for_discovery)
        result = check_chap(name, &parsed.discovery, error);
    if (result == 0 && (!for_discovery || *parsed.session.username || *parsed.session.password))
        result = check_chap(name, &parsed.session, error);
    if (result < 0)
        return result;
    *credentials = parsed;
    return 0;
}
