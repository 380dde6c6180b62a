#include "agent/inherited_options.h"

#include <unistd.h>

#include "agent/config/load.h"
#include "agent/config/settings.h"
#include "common/log.h"

void inherited_options_offer(const struct instance_config *config,
                             const struct restart_request *request, struct parcel *offer)
{
    const struct options *options = config->options_at_start;
    g_auto(GStrv) settings = settings_of(options);
    parcel_put_texts(offer, "options", (const char *const *)settings);
    parcel_put_rows(offer, "options.chap", &options->credentials, 1, sizeof options->credentials);
    parcel_put_text(offer, "options.list", config->option_list ?: "");
    parcel_put_number(offer, "options.attach", config->attach);
    parcel_put_text(offer, "request.directory", request->directory);
    parcel_put_text(offer, "request.config", request->config_path);
    parcel_put_text(offer, "request.list", request->list);
}

/* The file is read again. But a pipe gave its secrets once, and a file may have been removed. */
static void keep_credentials(struct parcel *offer, const struct options *running,
                             struct options *wanted)
{
    g_strlcpy(wanted->credentials_path, running->credentials_path, sizeof wanted->credentials_path);
    if (!g_file_test(wanted->credentials_path, G_FILE_TEST_IS_REGULAR))
        parcel_copy_rows(offer, "options.chap", &wanted->credentials, 1,
                         sizeof wanted->credentials);
}

int inherited_options_take(struct parcel *offer, struct instance_config *config,
                           struct options *running, struct error *error)
{
    g_autofree const char **settings = parcel_texts(offer, "options");
    const char *earlier_list = parcel_text(offer, "options.list");
    const char *directory = parcel_text(offer, "request.directory");
    const char *path = parcel_text(offer, "request.config");
    const char *list = parcel_text(offer, "request.list");
    config->attach = parcel_number(offer, "options.attach");
    int result = parcel_check(offer, error) ?: settings_parse(settings, running, error);
    if (result < 0)
        return result;
    /* If it has gone, or lies in another container, only relative paths suffer. */
    if (*directory && chdir(directory) < 0)
        log_debug("cannot change to %s: %m", directory);

    struct options *wanted = config->options;
    *wanted = *running;
    wanted->credentials_path[0] = '\0';
    struct invocation asked = {
        .config_path = *path ? path : NULL, .list = list, .attach = config->attach};
    result = (*path ? options_load : options_amend)(&asked, wanted, error);
    if (result < 0)
        return result;
    g_autofree char *whole_list = g_strconcat(
        *path ? "" : earlier_list, !*path && *earlier_list && *list ? "," : "", list, NULL);
    config->option_list = g_intern_string(whole_list);

    if (!*path && !*wanted->credentials_path)
        keep_credentials(offer, running, wanted);
    return 0;
}
