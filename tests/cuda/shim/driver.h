// What the stand-ins for NVIDIA's libraries share.
#pragma once

#include <cstddef>
#include <mutex>

#include "shim.h"

namespace shim {

// Each call holds this, and does its work at once.
std::unique_lock<std::mutex> enter();

// Ends the process unless these bytes lie in one allocation of the device.
void require_on_device(const void *first, size_t bytes);

// Appends a line to the file that SHIM_LOG names, if any.
void log(const char *call, size_t bytes);

}  // namespace shim
