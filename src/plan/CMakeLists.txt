fovea_module(plan arena.c job.c matrix.c plan.c)
