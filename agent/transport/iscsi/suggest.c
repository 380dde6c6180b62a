#include "agent/transport/iscsi/suggest.h"

#include <string.h>

#include "agent/transport/iscsi/login.h"
#include "agent/transport/iscsi/lun.h"

#define ETCETERA " and more: see 'bassctl discover'"

static void append(struct error *error, const char *lead, const GPtrArray *names)
{
    g_autoptr(GString) text = g_string_new(error->text);
    g_string_append_printf(text, "; %s%s", lead, names->len ? "" : " none");
    for (unsigned i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        if (text->len + strlen(", ") + strlen(name) + strlen(ETCETERA) >= sizeof error->text) {
            g_string_append(text, ETCETERA);
            break;
        }
        g_string_append_printf(text, "%s %s", i ? "," : "", name);
    }
    error_set(error, "%s", text->str);
}

void suggest_targets(const struct options *options, struct error *error)
{
    g_autoptr(GPtrArray) targets = NULL;
    struct error ignored;
    if (login_list_targets(options, &targets, &ignored) != 0)
        return;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (unsigned i = 0; i < targets->len; i++)
        g_ptr_array_add(names, ((struct listed_target *)targets->pdata[i])->name);
    append(error, "the host offers", names);
}

void suggest_luns(struct session *session, struct error *error)
{
    if (!session_luns(session))
        return;
    g_autoptr(GArray) disks = lun_list_disks(session);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    for (unsigned i = 0; i < disks->len; i++)
        g_ptr_array_add(names, g_strdup_printf("%d", g_array_index(disks, int, i)));
    append(error, "its data LUNs:", names);
}
