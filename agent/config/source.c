#include "agent/config/source.h"

#include <arpa/inet.h>
#include <errno.h>
#include <glib.h>
#include <stdio.h>
#include <string.h>

#include "agent/config/rbd_source.h"
#include "agent/config/values.h"

#define SCHEME "iscsi://"
#define FORM "iscsi://HOST[:PORT]/IQN/LUN"
#define DEFAULT_PORT 3260
#define HOST_MAX 253
#define HOST_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".-_"

static bool consists_of(const char *text, const char *characters)
{
    return *text && text[strspn(text, characters)] == '\0';
}

bool iscsi_name_is_valid(const char *name)
{
    return strlen(name) < ISCSI_NAME_SIZE && consists_of(name, HOST_CHARACTERS ":");
}

bool source_is_url(const char *text)
{
    return text[0] != '/' && (strstr(text, "://") || rbd_source_is_meant(text) ||
                              g_ascii_strncasecmp(text, "iscsi:", strlen("iscsi:")) == 0);
}

static bool is_bracketed_ipv6(const char *host)
{
    size_t length = strlen(host);
    if (length < 2 || host[0] != '[' || host[length - 1] != ']')
        return false;
    g_autofree char *address = g_strndup(host + 1, length - 2);
    char *zone = strchr(address, '%');
    if (zone)
        *zone++ = '\0';
    struct in6_addr parsed;
    return inet_pton(AF_INET6, address, &parsed) == 1 &&
           (!zone || consists_of(zone, HOST_CHARACTERS));
}

int source_parse_portal(const char *text, char portal[PORTAL_SIZE], struct error *error)
{
    g_autofree char *host = g_strdup(text);
    char *comma = strrchr(host, ',');
    if (comma && consists_of(comma + 1, G_CSET_DIGITS))
        *comma = '\0';
    char *bracket = strrchr(host, ']');
    char *colon = strchr(bracket ? bracket : host, ':');
    if (colon && strchr(colon + 1, ':'))
        return fail(error, -EINVAL,
                    "an IPv6 address in the source needs brackets: iscsi://[ADDRESS]:PORT/IQN/LUN");

    uint64_t port = DEFAULT_PORT;
    if (colon) {
        *colon = '\0';
        if (!parse_number(colon + 1, 1, UINT16_MAX, &port))
            return fail(error, -EINVAL, "the source's port must be a number from 1 to 65535");
    }
    if (strlen(host) > HOST_MAX || !(consists_of(host, HOST_CHARACTERS) || is_bracketed_ipv6(host)))
        return fail(error, -EINVAL, "the source has no valid host name or address: write " FORM);

    /* Host names ignore case; the interface name in an IPv6 zone does not. */
    for (char *letter = host; *letter && *letter != '%'; letter++)
        *letter = g_ascii_tolower(*letter);
    snprintf(portal, PORTAL_SIZE, "%s:%u", host, (unsigned)port);
    return 0;
}

void source_set_lun(struct source *source, const char *target, int lun)
{
    struct source named = {.kind = SOURCE_ISCSI, .lun = lun};
    g_strlcpy(named.portal, source->portal, sizeof named.portal);
    g_strlcpy(named.target, target, sizeof named.target);
    snprintf(named.text, sizeof named.text, SCHEME "%s/%s/%d", named.portal, named.target, lun);
    *source = named;
}

/* Splits what follows the scheme, less a last slash, into at most four parts. */
static int split_url(const char *text, char ***parts, struct error *error)
{
    if (strpbrk(text, "@?"))
        return fail(error, -EINVAL,
                    "the source URL must hold no user name, password or query: put CHAP secrets "
                    "in a file and name it with credentials=FILE");
    if (g_ascii_strncasecmp(text, SCHEME, strlen(SCHEME)) != 0)
        return fail(error, -EINVAL, "the source must be " SOURCE_FORMS);
    text += strlen(SCHEME);
    g_autofree char *rest = g_strndup(text, strlen(text) - g_str_has_suffix(text, "/"));
    *parts = g_strsplit(rest, "/", 4);
    return 0;
}

static int parse_target(const char *text, struct source *source, struct error *error)
{
    g_autofree char *name = g_uri_unescape_string(text, NULL);
    if (!name || !iscsi_name_is_valid(name))
        return fail(error, -EINVAL,
                    "the source has no valid target name, such as iqn.2016-10.com.example:data");
    g_strlcpy(source->target, name, sizeof source->target);
    return 0;
}

static int parse_url(const char *text, struct source *source, struct error *error)
{
    g_auto(GStrv) parts = NULL;
    int result = split_url(text, &parts, error);
    if (result != 0)
        return result;
    if (g_strv_length(parts) != 3)
        return fail(error, -EINVAL,
                    "the source URL needs a host, a target and a LUN: write " FORM
                    ", as 'bassctl discover HOST' prints it");
    result = source_parse_portal(parts[0], source->portal, error)
                 ?: parse_target(parts[1], source, error);
    if (result < 0)
        return result;
    uint64_t lun;
    if (!parse_number(parts[2], 0, LUN_MAX, &lun))
        return fail(error, -EINVAL, "the source's LUN must be a number from 0 to %d", LUN_MAX);
    source_set_lun(source, source->target, (int)lun);
    return 0;
}

int source_parse_host(const char *text, struct source *source, struct error *error)
{
    if (g_ascii_strncasecmp(text, "rbd://", strlen("rbd://")) == 0)
        return fail(error, -EINVAL, "only iSCSI hosts can be asked: 'rbd ls POOL' lists images");
    g_autofree char *url = g_strconcat(source_is_url(text) ? "" : SCHEME, text, NULL);
    g_auto(GStrv) parts = NULL;
    int result = split_url(url, &parts, error);
    if (result != 0)
        return result;
    unsigned count = g_strv_length(parts);
    if (count < 1 || count > 2)
        return fail(error, -EINVAL, "give HOST[:PORT], or iscsi://HOST[:PORT]/IQN for one target");

    struct source parsed = {.kind = SOURCE_ISCSI};
    result = source_parse_portal(parts[0], parsed.portal, error);
    if (result == 0 && count == 2)
        result = parse_target(parts[1], &parsed, error);
    if (result == 0)
        *source = parsed;
    return result;
}

int source_parse(const char *text, struct source *source, struct error *error)
{
    struct source parsed = {.kind = SOURCE_DIRECTORY};
    if (!*text)
        return fail(error, -EINVAL, "the source is empty: give " SOURCE_FORMS);
    if (rbd_source_is_meant(text))
        return rbd_source_parse(text, source, error);
    if (source_is_url(text)) {
        int result = parse_url(text, &parsed, error);
        if (result < 0)
            return result;
    } else if (g_strlcpy(parsed.text, text, sizeof parsed.text) >= sizeof parsed.text) {
        return fail(error, -ENAMETOOLONG, "the source's path is too long");
    }
    *source = parsed;
    return 0;
}
