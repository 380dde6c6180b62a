#include "agent/iscsi/portal.h"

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

int portal_resolve(const char *portal, const char *preferred, char ***addresses,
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
    if (code != 0 && !preferred)
        return fail(error, -ENOTCONN, "cannot find the address of %s: %s", name,
                    gai_strerror(code));

    GPtrArray *portals = g_ptr_array_new();
    if (preferred)
        g_ptr_array_add(portals, g_strdup(preferred));
    for (const struct addrinfo *found = list; found; found = found->ai_next) {
        g_autofree char *address = portal_of(found);
        if (!g_ptr_array_find_with_equal_func(portals, address, g_str_equal, NULL))
            g_ptr_array_add(portals, g_steal_pointer(&address));
    }
    g_clear_pointer(&list, freeaddrinfo);
    g_ptr_array_add(portals, NULL);
    *addresses = (char **)g_ptr_array_free(portals, false);
    return 0;
}
