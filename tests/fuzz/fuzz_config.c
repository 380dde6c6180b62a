/* Configuration and credentials files. */
#include "agent/config/file.h"
#include "agent/config/parse.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    struct options options;
    struct credentials credentials;
    struct error error;
    if (succeeded(config_parse("file", text, size, &options, unset(&error)), &error)) {
        g_assert((options.mountpoint[0] == '/' || options.device_name[0]) &&
                 options.source.text[0]);
        succeeded(options_validate(&options, unset(&error)), &error);
    }
    if (succeeded(credentials_parse("file", text, size, &credentials, unset(&error)), &error))
        g_assert((credentials.session.username[0] && credentials.session.password[0]) ||
                 (credentials.discovery.username[0] && credentials.discovery.password[0]));
    else
        g_assert(!strstr(error.text, "s3cret"));
    return 0;
}
