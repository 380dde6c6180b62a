#include "agent/transport/iscsi/findings.h"

struct path_finding finding_of(unsigned path, const struct sighting *seen, uint64_t name_hash,
                               uint64_t key)
{
    struct path_finding finding = {
        .path = path,
        .state = seen->access.state,
        .preference = seen->access.preference,
        .problem = seen->problem,
    };
    if (sighting_has_lun(seen) && seen->name_hash != name_hash) {
        finding.state = PATH_FOREIGN;
        finding.reservation = RESERVATION_MISSING;
        error_set(&finding.problem, "a different LUN answers there: its serial differs");
    } else if (seen->knows_holder) {
        finding.reservation = key && seen->holder == key ? RESERVATION_SHOWN : RESERVATION_MISSING;
    }
    if (finding.state == PATH_READY && finding.reservation != RESERVATION_SHOWN)
        error_set(&finding.problem, "%s",
                  key ? "the LUN there lacks this mount's reservation, so it may be a clone"
                      : "without a reservation, the LUN there cannot be told from a clone");
    return finding;
}
