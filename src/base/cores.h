#ifndef FV_BASE_CORES_H
#define FV_BASE_CORES_H

/* The default thread count: the physical cores in this thread's affinity mask, within the cgroup's quota.
 * Two threads of one core share its vector units and cache, so the second adds nothing.
 * `root` goes before /proc and /sys: "" outside tests. */
int fv_usable_cores(const char *root);

/* Whole processors that the cgroup quotas (version 1 or 2) allow, rounded up. INT_MAX without one. */
int fv_cgroup_cpu_limit(const char *root);

#endif
