#include "base/cores.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/kernel_files.h"
#include "base/pool.h"

/* No quota is "max" in version 2 and -1 in version 1. */
static int group_limit(const char *root, const char *group, bool version_2) {
    char *first = version_2
                      ? fv_kernel_text(fv_path_of("%s/sys/fs/cgroup%s/cpu.max", root, group))
                      : fv_kernel_text(fv_path_of("%s/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", root, group));
    char *second = version_2
                       ? NULL
                       : fv_kernel_text(fv_path_of("%s/sys/fs/cgroup/cpu%s/cpu.cfs_period_us", root, group));
    char *rest = NULL;
    const double quota = first ? (double)strtoll(first, &rest, 10) : 0;
    const double period = first ? (double)strtoll(second ? second : rest, NULL, 10) : 0;
    free(first);
    free(second);
    return quota > 0 && period > 0 ? (int)fmin(ceil(quota / period), INT_MAX) : INT_MAX;
}

/* A line is "ID:CONTROLLERS:GROUP". Every ancestor's quota binds too. */
static int line_limit(const char *root, char *line) {
    char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
    if (!group)
        return INT_MAX;
    *group++ = '\0';
    char listed[256];
    snprintf(listed, sizeof listed, ",%s,", controllers);
    if (*controllers && !strstr(listed, ",cpu,"))
        return INT_MAX;
    int limit = INT_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        const int own = group_limit(root, group, !*controllers);
        limit = FV_MIN(limit, own);
    }
    return limit;
}

int fv_cgroup_cpu_limit(const char *root) {
    char *text = fv_kernel_text(fv_path_of("%s/proc/self/cgroup", root)), *rest = NULL;
    int limit = INT_MAX;
    for (char *line = text ? strtok_r(text, "\n", &rest) : NULL; line; line = strtok_r(NULL, "\n", &rest)) {
        const int own = line_limit(root, line);
        limit = FV_MIN(limit, own);
    }
    free(text);
    return limit;
}

static int physical_cores(const char *root) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return (int)sysconf(_SC_NPROCESSORS_ONLN);
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        char *siblings = fv_kernel_text(
            fv_path_of("%s/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", root, cpu));
        const size_t lowest = siblings ? strtoul(siblings, NULL, 10) : (size_t)cpu;
        CPU_SET(lowest, &cores);
        free(siblings);
    }
    return CPU_COUNT(&cores);
}

int fv_usable_cores(const char *root) {
    const int cores = physical_cores(root), limit = fv_cgroup_cpu_limit(root);
    const int usable = FV_MIN(cores, limit);
    return usable < 1 ? 1 : FV_MIN(usable, FV_MAX_THREADS);
}
