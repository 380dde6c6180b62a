#include "common/tracing.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"
#define KERNEL_MINOR_BITS 20
#define TRACED_PAGE_SIZE 4096

static int print_libbpf_warning(enum libbpf_print_level level, const char *format,
                                va_list arguments)
{
    return level == LIBBPF_WARN ? vfprintf(stderr, format, arguments) : 0;
}

int tracing_prepare(struct error *error)
{
    libbpf_set_print(getenv("BASS_BPF_DEBUG") ? print_libbpf_warning : NULL);
    if (getpagesize() != TRACED_PAGE_SIZE)
        return fail(error, -EOPNOTSUPP, "the eBPF programs need 4 KiB pages, not %d bytes",
                    getpagesize());
    if (access(KERNEL_BTF, R_OK) < 0)
        return fail_errno(error, "eBPF needs a kernel with CONFIG_DEBUG_INFO_BTF: " KERNEL_BTF);
    return 0;
}

static int explain(int code, const char *step, struct error *error)
{
    if (code == -EPERM)
        return fail(error, code,
                    "not permitted to %s eBPF programs: it takes root, or CAP_BPF "
                    "and CAP_PERFMON, outside kernel lockdown",
                    step);
    return fail(error, code,
                "cannot %s the eBPF programs, which need Linux 6.1 or later: %s "
                "(BASS_BPF_DEBUG=1 shows details)",
                step, strerror(-code));
}

int tracing_start(struct bpf_object_skeleton *skeleton, struct error *error)
{
    for (int i = 0; i < skeleton->prog_cnt; i++) {
        struct bpf_program *program = *skeleton->progs[i].prog;
        const char *tracepoint = bpf_program__section_name(program) + strlen("tp_btf/");
        if (bpf_program__autoload(program) &&
            bpf_program__set_attach_target(program, 0, tracepoint) < 0)
            bpf_program__set_autoload(program, false);
    }

    int result = bpf_object__load_skeleton(skeleton);
    if (result < 0)
        return explain(result, "load", error);
    result = bpf_object__attach_skeleton(skeleton);
    return result < 0 ? explain(result, "attach", error) : 0;
}

uint32_t tracing_device_number(dev_t device)
{
    return major(device) << KERNEL_MINOR_BITS | minor(device);
}
