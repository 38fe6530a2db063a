// Drivers survive neither a fork nor their own exit handlers. This tells when either has happened.
#pragma once

#include <memory>

namespace lamina::gpu {

class DriverDevice;

/// A positive number that differs between a process and its forked children.
int process_generation();

/// Throws the `DeviceError` for a driver that was started before a fork.
[[noreturn]] void refuse_forked_child();

/// Has the device finish its work when the process exits, before its driver is torn down.
void finish_at_exit(const std::weak_ptr<DriverDevice>& device);

/// Called by a thread that leaves work running. If it is the main one, the devices finish even
/// before the exit handlers that a driver registers later, such as those of its compiler.
void watch_for_exit();

bool is_exiting();

}  // namespace lamina::gpu
