#include "agent/mount/holders.h"

#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

static char *read_attribute(const char *directory, const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) ? g_strchomp(text) : NULL;
}

static bool is_listed(const GArray *layers, dev_t device)
{
    for (unsigned i = 0; i < layers->len; i++)
        if (g_array_index(layers, struct layer, i).device == device)
            return true;
    return false;
}

static void add_layers(GArray *layers, dev_t device)
{
    /* A snapshot, for one, lies on two others. */
    if (is_listed(layers, device))
        return;
    struct layer layer = {.device = device};
    g_autofree char *directory =
        g_strdup_printf("/sys/dev/block/%u:%u", major(device), minor(device));
    g_autofree char *holders_path = g_build_filename(directory, "holders", NULL);
    g_autoptr(GDir) holders = g_dir_open(holders_path, 0, NULL);
    for (const char *name; holders && (name = g_dir_read_name(holders));) {
        g_autofree char *holder = g_build_filename(holders_path, name, NULL);
        g_autofree char *numbers = read_attribute(holder, "dev");
        const char *colon = numbers ? strchr(numbers, ':') : NULL;
        layer.is_held = true;
        if (colon)
            add_layers(layers, makedev(strtoul(numbers, NULL, 10), strtoul(colon + 1, NULL, 10)));
    }

    g_autofree char *mapping = read_attribute(directory, "dm/name");
    g_strlcpy(layer.mapping, mapping ?: "", sizeof layer.mapping);
    g_array_append_val(layers, layer);
}

GArray *holders_list(dev_t device)
{
    GArray *layers = g_array_new(FALSE, FALSE, sizeof(struct layer));
    add_layers(layers, device);
    return layers;
}
