// The device layer: what each card is, and samples of how full it is.
#pragma once

#include <cstdint>

namespace whyoom::recorder {

// Journals the device at its first use, and returns its capacity.
uint64_t describe_device(int device);

bool any_device_is_known();

// Counts contexts other than the primary one, which the driver can be asked about.
void count_context(int device, int change);

// Brackets a call that changes device memory. A sample that overlaps one cannot be squared with the events.
void begin_memory_call();
void end_memory_call();

// For a thread that has just changed what the device holds. Most calls do nothing.
void sample_after_change(int device);
// For pinned memory, `device` is kHost. Returns false deep in a burst of failures, where each must cost little.
bool sample_at_failure(int device);

void start_sampling();
// Takes the last samples. CUDA must not be called in the background while it shuts down.
void stop_sampling();
// In a forked child, which has no sampler.
void forget_parents_devices();

}  // namespace whyoom::recorder
