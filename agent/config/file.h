/* The contents of configuration and credentials files. No I/O: `name` is only for errors. */
#pragma once

#include <stddef.h>

#include "agent/config/options.h"
#include "common/error.h"

/* Starts from the defaults. The file must give a source, and a mount point or a device. */
int config_parse(const char *name, const char *data, size_t size, struct options *options,
                 struct error *error);

/* An error quotes nothing from the file. */
int credentials_parse(const char *name, const char *data, size_t size,
                      struct credentials *credentials, struct error *error);
