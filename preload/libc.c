#include "preload/libc.h"

#include <dlfcn.h>

struct libc libc_functions;
_Atomic bool libc_is_found;

/* All at once and at the start, since a signal handler must not be the first to need one. */
__attribute__((constructor)) void libc_find(void)
{
#define X(name) libc_functions.name = dlsym(RTLD_NEXT, #name);
    LIBC_FUNCTIONS(X)
#undef X
    libc_is_found = true;
}
