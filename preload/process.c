#include "preload/process.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "preload/access_pattern.h"

static pid_t owner;
static _Atomic uint32_t limit_changes;

static void note_owner(void)
{
    owner = getpid();
}

__attribute__((constructor)) static void start(void)
{
    note_owner();
    pthread_atfork(NULL, NULL, note_owner);
    if (strcmp(secure_getenv("BASS_RING") ?: "", "eager") == 0)
        pattern_be_eager();
}

bool process_owns_memory(void)
{
    return getpid() == owner;
}

uint64_t process_file_size_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : 0;
}

uint32_t process_limit_changes(void)
{
    return limit_changes;
}

void process_note_limit_change(void)
{
    limit_changes++;
}
