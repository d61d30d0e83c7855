fovea_module(plan arena.c job.c matrix.c pack.c plan.c)
