#include "agent/config/rbd_source.h"

#include <errno.h>
#include <glib.h>
#include <string.h>

#define SCHEME "rbd://"
#define PLAIN_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-/"

bool rbd_source_is_meant(const char *text)
{
    return g_ascii_strncasecmp(text, "rbd:", strlen("rbd:")) == 0;
}

static bool parse_name(const char *text, char name[CEPH_NAME_SIZE])
{
    g_autofree char *plain = g_uri_unescape_string(text, "/@");
    if (!plain || !*plain || strchr(plain, '@') || !g_utf8_validate(plain, -1, NULL))
        return false;
    for (const char *letter = plain; *letter; letter++)
        if (g_ascii_iscntrl(*letter))
            return false;
    return g_strlcpy(name, plain, CEPH_NAME_SIZE) < CEPH_NAME_SIZE;
}

static void append_name(GString *text, const char *separator, const char *name)
{
    if (*name)
        g_string_append_uri_escaped(g_string_append(text, separator), name, NULL, true);
}

static void set_canonical_text(struct source *source)
{
    g_autoptr(GString) text = g_string_new(NULL);
    append_name(text, SCHEME, source->image.pool);
    append_name(text, "/", source->image.namespace);
    append_name(text, "/", source->image.image);
    append_name(text, "@", source->image.snapshot);
    g_strlcpy(source->text, text->str, sizeof source->text);
}

int rbd_source_parse(const char *text, struct source *source, struct error *error)
{
    /* Each key ends in =, and QEMU's form of the name has them too. */
    if (strpbrk(text, "=?"))
        return fail(error, -EINVAL,
                    "the source must hold no key or setting: write " RBD_SOURCE_FORM
                    ", and name the user with ceph-user=NAME and the rest with ceph-conf=FILE");
    if (g_ascii_strncasecmp(text, SCHEME, strlen(SCHEME)) != 0)
        return fail(error, -EINVAL, "write an RBD image as " RBD_SOURCE_FORM);

    text += strlen(SCHEME);
    g_autofree char *rest = g_strndup(text, strlen(text) - g_str_has_suffix(text, "/"));
    g_auto(GStrv) parts = g_strsplit(rest, "/", 4);
    unsigned count = g_strv_length(parts);
    if (count != 2 && count != 3)
        return fail(error, -EINVAL,
                    "the source needs a pool and an image, and no host: write " RBD_SOURCE_FORM);
    char *snapshot = strchr(parts[count - 1], '@');
    if (snapshot)
        *snapshot++ = '\0';

    struct source parsed = {.kind = SOURCE_RBD};
    struct image_name *name = &parsed.image;
    if (!parse_name(parts[0], name->pool) || !parse_name(parts[count - 1], name->image) ||
        (count == 3 && !parse_name(parts[1], name->namespace)) ||
        (snapshot && !parse_name(snapshot, name->snapshot)))
        return fail(error, -EINVAL,
                    "each name in " RBD_SOURCE_FORM " needs 1 to %d bytes of text, without / or @",
                    CEPH_NAME_SIZE - 1);
    set_canonical_text(&parsed);
    *source = parsed;
    return 0;
}

char *rbd_source_quote(const struct source *source)
{
    const struct image_name *name = &source->image;
    g_autofree char *spec = g_strconcat(name->pool, "/", name->namespace,
                                        *name->namespace ? "/" : "", name->image, NULL);
    return spec[strspn(spec, PLAIN_CHARACTERS)] ? g_shell_quote(spec) : g_steal_pointer(&spec);
}
