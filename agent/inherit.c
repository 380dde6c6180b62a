#include "agent/inherit.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/config/settings.h"
#include "agent/handover/descriptors.h"
#include "agent/handover/stand_in.h"
#include "agent/handover/successor.h"
#include "agent/inherited_options.h"
#include "agent/setup.h"
#include "common/log.h"
#include "common/state_directory.h"
#include "common/util.h"

#define SPARE_DESCRIPTORS 1000

static int prepare_successor(struct instance_config *config, struct parcel *offer,
                             struct error *error)
{
    if (parcel_number(offer, "syslog"))
        log_to_syslog();
    successor_program();
    state_directory_pin(parcel_take_fd(offer, "state-directory"));
    stand_in_inherit(offer);
    g_autofree struct options *running = g_new(struct options, 1);
    int result = inherited_options_take(offer, config, running, error);
    if (result < 0)
        return result;
    log_debug_enabled = config->options->log_level == LOG_LEVEL_DEBUG;
    result = setup_process_and_paths(config, error)
                 ?: settings_check_change(running, config->options, error);
    if (result < 0 || (result = setup_check_limits(config, error)) < 0)
        return result;

    setup_note_start(config);
    config->started_us = parcel_number(offer, "started-us");
    g_autofree const char **warnings = parcel_texts(offer, "warnings");
    for (const char **warning = warnings; *warning; warning++)
        g_ptr_array_add(config->warnings, g_strdup(*warning));
    descriptors_expect(2 * parcel_number(offer, "open-files") + SPARE_DESCRIPTORS);
    return 0;
}

int inherit_main(struct instance_config *config)
{
    int socket_fd = SUCCESSOR_FD;
    fcntl(socket_fd, F_SETFD, FD_CLOEXEC);
    struct error error;
    struct parcel *offer;
    struct instance *instance;
    AUTO_CLOSE int signal_fd = setup_open_signals(&error);
    if (signal_fd < 0 || parcel_receive(socket_fd, "offer", UINT64_MAX, &offer, &error) < 0 ||
        prepare_successor(config, offer, &error) < 0 ||
        instance_inherit(config, offer, socket_fd, &instance, &error) < 0) {
        parcel_refuse(socket_fd, &error);
        _exit(EXIT_FAILURE);
    }
    parcel_free(offer);
    close_fd(&socket_fd);
    return instance_serve(instance, signal_fd);
}
