// Stands in for libcuda and NVML, with the signatures of NVIDIA's own headers.
//
// It has two GPUs of the capability in SHIM_CAPABILITY, which is 90 by default. Their memory is the
// heap, so AddressSanitizer guards it, and it is NaN until it is written.

#include "driver.h"

#include <cuda.h>
#include <dlfcn.h>
#include <nvml.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

namespace {

constexpr size_t MEMORY_BYTES = size_t(3) << 30;
constexpr int DEVICES = 2;
constexpr unsigned WATTS = 300;

std::mutex mutex;
std::map<CUdeviceptr, size_t> allocations;
size_t allocated_bytes;
thread_local CUcontext current;

template <class Handle> Handle handle(size_t number) { return reinterpret_cast<Handle>(number + 1); }
void *host(CUdeviceptr address) { return reinterpret_cast<void *>(address); }

// Returns the bytes from this address to the end of its allocation, or 0 if it lies in none.
size_t bytes_from(CUdeviceptr address) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return 0;
    const auto [first, size] = *--after;
    return address < first + size ? first + size - address : 0;
}

CUresult copy(const char *call, void *to, const void *from, size_t bytes, const void *on_device) {
    const auto lock = shim::enter();
    shim::require_on_device(on_device, bytes);
    shim::log(call, bytes);
    std::memcpy(to, from, bytes);
    return CUDA_SUCCESS;
}

CUresult wait() {
    const auto lock = shim::enter();
    shim::log("wait", 0);
    return CUDA_SUCCESS;
}

}  // namespace

namespace shim {

std::unique_lock<std::mutex> enter() {
    require(current, "the calling thread has no context");
    return std::unique_lock(mutex);
}

void require_on_device(const void *first, size_t bytes) {
    require(bytes_from(reinterpret_cast<CUdeviceptr>(first)) >= bytes, "a call reaches past its memory");
}

void log(const char *call, size_t bytes) {
    static std::FILE *file = std::getenv("SHIM_LOG") ? std::fopen(std::getenv("SHIM_LOG"), "a") : nullptr;
    if (file) std::fprintf(file, "%s %zu\n", call, bytes), std::fflush(file);
}

}  // namespace shim

CUresult cuInit(unsigned) { return std::getenv("SHIM_NO_DEVICE") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char **text) { return *text = "says the shim", CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = DEVICES, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int room, CUdevice) { return std::snprintf(name, room, "CPU shim"), CUDA_SUCCESS; }

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice) {
    for (int i = 0; i < 16; i++) uuid->bytes[i] = 0x11 * i;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    const int capability = std::atoi(std::getenv("SHIM_CAPABILITY") ?: "90");
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = capability / 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = capability % 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 8, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return *value = 1, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return *context = handle<CUcontext>(device), CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return wait(); }

// A stream is its context, so that a launch in another one shows.
CUresult cuStreamCreate(CUstream *stream, unsigned) { return *stream = reinterpret_cast<CUstream>(current), CUDA_SUCCESS; }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return wait(); }

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) { return *pool = handle<CUmemoryPool>(device), CUDA_SUCCESS; }
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void *) { return CUDA_SUCCESS; }
CUresult cuMemPoolTrimTo(CUmemoryPool, size_t) { return CUDA_SUCCESS; }

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    const auto lock = shim::enter();
    return *free = MEMORY_BYTES - allocated_bytes, *total = MEMORY_BYTES, CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream) {
    const auto lock = shim::enter();
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    void *memory;
    if (allocated_bytes + bytes > MEMORY_BYTES || posix_memalign(&memory, 256, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = reinterpret_cast<CUdeviceptr>(std::memset(memory, 0xff, bytes));
    allocated_bytes += allocations[*address] = bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream) {
    const auto lock = shim::enter();
    allocated_bytes -= allocations.at(address);
    allocations.erase(address);
    return std::free(host(address)), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream) {
    return copy("upload", host(to), from, bytes, host(to));
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream) {
    return copy("download", to, host(from), bytes, host(from));
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
    return copy("copy", host(to), host(from), bytes, host(to));
}

// The shim's machine code is the path of a shared library.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    *module = static_cast<CUmodule>(dlopen(static_cast<const char *>(image), RTLD_NOW));
    return *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = static_cast<CUfunction>(dlsym(module, (std::string("shim_") + name).c_str()));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

// The log has the size of all the memory that the arguments point to.
CUresult cuLaunchKernel(CUfunction function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra) {
    const auto lock = shim::enter();
    if (stream != reinterpret_cast<CUstream>(current)) return CUDA_ERROR_INVALID_HANDLE;
    if (blocks_z * threads_y * threads_z != 1 || shared_bytes || extra) return CUDA_ERROR_NOT_SUPPORTED;
    const auto &kernel = *reinterpret_cast<const shim::Kernel *>(function);
    size_t bytes = 0;
    for (unsigned i = 0; kernel.alignments[i]; i++) {
        if (kernel.alignments[i] < alignof(CUdeviceptr)) continue;
        const CUdeviceptr address = *static_cast<CUdeviceptr *>(arguments[i]);
        // An empty array may start at the end of its allocation.
        const bool is_known = !address || bytes_from(address) || bytes_from(address - 1);
        shim::require(is_known, "an argument points to no memory of the device");
        bytes += bytes_from(address);
    }
    shim::log(kernel.name, bytes);
    gridDim = {blocks_x, blocks_y}, blockDim = {threads_x, 1};
    return shim::run_grid(kernel, arguments), CUDA_SUCCESS;
}

nvmlReturn_t nvmlInit_v2() { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *) {
    return std::strcmp(uuid, "GPU-00112233-4455-6677-8899-aabbccddeeff") ? NVML_ERROR_NOT_FOUND : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t, unsigned long long *millijoules) {
    using namespace std::chrono;
    return *millijoules = WATTS * duration_cast<milliseconds>(steady_clock::now().time_since_epoch()).count(), NVML_SUCCESS;
}
