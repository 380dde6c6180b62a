/* Source URLs. */
#include "agent/config/source.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    struct source source, again;
    struct error error;
    if (!succeeded(source_parse(text, &source, unset(&error)), &error))
        return 0;

    /* The canonical form is shown and logged: it means the same, and has no room for a secret. */
    g_assert(source_parse(source.text, &again, &error) == 0);
    g_assert(again.kind == source.kind && again.lun == source.lun);
    g_assert(g_str_equal(again.text, source.text) && g_str_equal(again.portal, source.portal) &&
             g_str_equal(again.target, source.target));
    g_assert(memcmp(&again.image, &source.image, sizeof source.image) == 0);
    g_assert(source.kind != SOURCE_RBD || !strpbrk(source.text, "=?"));
    g_assert(source.kind != SOURCE_ISCSI ||
             (!strpbrk(source.text, "@?") && source.lun >= 0 && source.lun <= LUN_MAX));
    return 0;
}
