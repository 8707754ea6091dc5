// Stands in for NVRTC. The `compile` script makes a shared library of the source, and prints its path.

#include <nvrtc.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

struct _nvrtcProgram {
    std::string source;
    // The script's output, which is the path or the errors.
    std::string output;
};

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *, int, const char *const *,
                               const char *const *) {
    return *program = new _nvrtcProgram{source}, NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) { return delete *program, NVRTC_SUCCESS; }

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char *const *) {
    std::FILE *source = std::tmpfile();
    std::fputs(program->source.c_str(), source), std::fflush(source);
    const auto command = "LD_PRELOAD= \"$SHIM_COMPILE\" /dev/fd/" + std::to_string(fileno(source)) + " 2>&1";
    std::FILE *output = popen(command.c_str(), "r");
    for (int byte; (byte = std::fgetc(output)) != EOF;) program->output += char(byte);
    std::fclose(source);
    return pclose(output) ? NVRTC_ERROR_COMPILATION : NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) {
    return *size = program->output.size() + 1, NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
    return std::strcpy(log, program->output.c_str()), NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) { return nvrtcGetProgramLogSize(program, size); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) { return nvrtcGetProgramLog(program, cubin); }
