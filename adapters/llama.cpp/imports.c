#include "imports.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fallback.h"

fv_imports fv;

static void *require(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    if (!symbol)
        fv_give_up("cannot find %s: %s", name, dlerror());
    return symbol;
}

#define IMPORT(name) fv.name = require(library, #name);

/* By handle, because Python keeps a library's names out of the global scope. */
static void import_llama(void) {
    void *library = dlopen(fv_loaded_library("libllama.so"), RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        fv_give_up("cannot reach libllama: %s", dlerror());
    FV_LLAMA_IMPORTS(IMPORT)
    fv.llama_model_n_devices = dlsym(library, "_Z21llama_model_n_devicesPK11llama_model");
    fv.llama_model_get_device = dlsym(library, "_Z22llama_model_get_devicePK11llama_modeli");
}

/* From the adapter's own folder, and locally: its codecs must not displace the program's. */
static void import_fovea(void) {
    char own[PATH_MAX], path[PATH_MAX + 32];
    Dl_info self;
    if (!dladdr(&fv, &self) || !realpath(self.dli_fname, own))
        fv_give_up("cannot find the folder of libfovea-mtmd.so");
    snprintf(path, sizeof path, "%.*s/libfovea.so.0", (int)(strrchr(own, '/') - own), own);
    /* dlopen would expand $LIB and the like. The descriptor stays open, so that no other library gets its
     * name. */
    if (strchr(path, '$'))
        snprintf(path, sizeof path, "/proc/self/fd/%d", open(path, O_RDONLY | O_CLOEXEC));
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        fv_give_up("cannot load libfovea: %s", dlerror());
    FV_FOVEA_IMPORTS(IMPORT)
}

static void import_all(void) {
    import_llama();
    import_fovea();
}

void fv_import(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    fv_check_identity();
    pthread_once(&once, import_all);
}
