/* Prints a kernel file as PTX for sm_60: ptxgen LIBNVRTC SOURCE, from the project's root.
 * scripts/ptx.sh runs it with CUDA 12.0's NVRTC, whose output every supported driver accepts. */
#include <dlfcn.h>
#include <nvrtc.h>
#include <stdio.h>

#define CALL(name, ...) ((__typeof__(&name))dlsym(nvrtc, #name))(__VA_ARGS__)

int main(int argc, char **argv)
{
    void *nvrtc = argc == 3 ? dlopen(argv[1], RTLD_NOW) : NULL;
    if (!nvrtc) {
        fprintf(stderr, "ptxgen: %s\n", argc == 3 ? dlerror() : "usage: ptxgen LIBNVRTC SOURCE");
        return 2;
    }
    static char text[1 << 20];
    snprintf(text, sizeof text, "#include \"%s\"\n", argv[2]);
    nvrtcProgram program;
    const char *options[] = {"-arch=compute_60", "-std=c++17", "-I.", "-Isrc"};
    if (CALL(nvrtcCreateProgram, &program, text, "kernels", 0, NULL, NULL) != NVRTC_SUCCESS)
        return 1;
    const int failed = CALL(nvrtcCompileProgram, program, 4, options) != NVRTC_SUCCESS;
    size_t bytes = sizeof text;
    failed ? CALL(nvrtcGetProgramLogSize, program, &bytes) : CALL(nvrtcGetPTXSize, program, &bytes);
    if (bytes >= sizeof text)
        return 1;
    failed ? CALL(nvrtcGetProgramLog, program, text) : CALL(nvrtcGetPTX, program, text);
    if (!failed)
        printf("// Made from %s by `make ptx`. Do not edit.\n", argv[2]);
    fputs(text, failed ? stderr : stdout);
    return failed;
}
