#include "agent/transport/iscsi/portal.h"

#include <errno.h>
#include <glib.h>
#include <netdb.h>
#include <string.h>

#include "agent/config/source.h"

static char *portal_of(const struct addrinfo *found)
{
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getnameinfo(found->ai_addr, found->ai_addrlen, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    return g_strdup_printf(found->ai_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

static void add_once(GPtrArray *portals, const char *portal, unsigned *index)
{
    if (g_ptr_array_find_with_equal_func(portals, portal, g_str_equal, index))
        return;
    *index = portals->len;
    g_ptr_array_add(portals, g_strdup(portal));
}

int portal_resolve(const char *portal, const struct home *home, char ***addresses,
                   struct error *error)
{
    char host[PORTAL_SIZE];
    if (source_parse_portal(portal, host, error) < 0)
        return fail(error, -ENOTCONN, "'%.80s' is not an address", portal);
    char *port = strrchr(host, ':');
    *port++ = '\0';
    host[strcspn(host, "]")] = '\0';
    const char *name = host + (*host == '[');

    struct addrinfo *list = NULL;
    int code = getaddrinfo(name, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &list);
    if (code != 0 && !*home->portal)
        return fail(error, -ENOTCONN, "cannot find the address of %s: %s", name,
                    gai_strerror(code));

    g_autoptr(GPtrArray) portals = g_ptr_array_new_with_free_func(g_free);
    unsigned index, first = 0;
    for (const struct addrinfo *found = list; found; found = found->ai_next) {
        g_autofree char *address = portal_of(found);
        add_once(portals, address, &index);
    }
    g_clear_pointer(&list, freeaddrinfo);
    if (*home->portal) {
        add_once(portals, home->portal, &index);
        first = index + home->has_failed;
    }

    *addresses = g_new0(char *, portals->len + 1);
    for (unsigned i = 0; i < portals->len; i++)
        (*addresses)[i] = g_strdup(portals->pdata[(first + i) % portals->len]);
    return 0;
}
