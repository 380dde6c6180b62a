/*
 * take_hints DEVICE: runs the eBPF log on any block device, with no volume. Prints "ready", then
 * answers each device offset on standard input with the page's hint, as one hexadecimal number
 * whose bit n stands for the 8 bytes at 8n, or with "none".
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "agent/volume/hints.h"

static void answer(struct hints *hints, uint64_t device_offset)
{
    struct hint hint;
    if (!hints_take(hints, device_offset, &hint)) {
        puts("none");
        return;
    }
    for (int word = HINT_WORDS - 1; word >= 0; word--)
        printf("%016" PRIx64, hint.words[word]);
    putchar('\n');
}

int main(int argc, char **argv)
{
    struct stat device;
    if (argc != 2 || stat(argv[1], &device) < 0 || !S_ISBLK(device.st_mode)) {
        fputs("usage: take_hints DEVICE\n", stderr);
        return 2;
    }
    struct hints *hints;
    struct error error;
    if (hints_start(device.st_rdev, &hints, &error) < 0) {
        fprintf(stderr, "take_hints: %s\n", error.text);
        return EXIT_FAILURE;
    }

    setlinebuf(stdout);
    puts("ready");
    char line[32];
    while (fgets(line, sizeof line, stdin))
        answer(hints, strtoull(line, NULL, 10));
    hints_stop(hints);
    return EXIT_SUCCESS;
}
