#include "agent/transport/rbd/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <glib.h>

struct ceph_functions ceph;

int ceph_load(struct error *error)
{
    static const struct {
        const char *name;
        void **pointer;
    } functions[] = {
#define X(name) {#name, (void **)&ceph.name},
        CEPH_FUNCTIONS(X)
#undef X
    };

    /* librados comes with it. */
    void *library = dlopen("librbd.so.1", RTLD_LAZY);
    if (!library)
        return fail(error, -ELIBACC,
                    "an rbd:// source needs Ceph's librbd: install the package librbd1 (%s)",
                    dlerror());
    for (size_t i = 0; i < G_N_ELEMENTS(functions); i++)
        if (!(*functions[i].pointer = dlsym(library, functions[i].name)))
            return fail(error, -ELIBBAD,
                        "this librbd lacks %s: install the package librbd1 of Ceph 16 or later",
                        functions[i].name);
    return 0;
}
