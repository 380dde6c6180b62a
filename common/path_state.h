/* A path is one way to a LUN: for iSCSI, a portal. One is in use at a time. */
#pragma once

#define PATHS_MOST 8

/* X(constant, name). The names are JSON values and labels of metrics: add to them, never rename. */
#define PATH_STATES(X)                                                          \
    X(PATH_UNCHECKED, unchecked)                                                \
    X(PATH_ACTIVE, active) /* only as reported: a check finds it ready */       \
    X(PATH_READY, ready)                                                        \
    X(PATH_TRANSITIONING, transitioning) /* this and the next two are ALUA's */ \
    X(PATH_STANDBY, standby)                                                    \
    X(PATH_UNAVAILABLE, unavailable)                                            \
    X(PATH_FOREIGN, foreign) /* it is not known to lead to our LUN */           \
    X(PATH_DOWN, down)

enum path_state {
#define X(constant, name) constant,
    PATH_STATES(X)
#undef X
};

/* What ALUA says of a port that serves the LUN. */
enum path_preference {
    PREFERENCE_NONE,
    PREFERENCE_OPTIMIZED,
    PREFERENCE_NOT_OPTIMIZED,
};
