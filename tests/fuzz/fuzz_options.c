/* The -o list, for both kinds of source. */
#include "agent/config/keys.h"
#include "agent/config/parse.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *list = g_strndup((const char *)data, size);
    struct options options;
    struct error error;
    options_init(&options);
    if (!succeeded(options_parse_list(list, &options, unset(&error)), &error))
        return 0;

    options.source.kind = size % 2 ? SOURCE_ISCSI : SOURCE_DIRECTORY;
    if (succeeded(options_validate(&options, unset(&error)), &error)) {
        g_assert(options_queue_bytes(&options) >= 1 << 20 && options.memory_bytes <= INT64_MAX);
        g_assert(options.mailbox >= MAILBOX_OFF && options.timeout_us > 0);
        g_assert(*options.cache_directory ? options.cache : !options.cache_size_bytes);
        succeeded(options_check_memory(&options, unset(&error)), &error);
    }
    return 0;
}
