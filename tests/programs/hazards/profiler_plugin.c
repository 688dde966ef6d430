// A profiler that is linked to CUPTI, as PyTorch's is.
int cuptiSubscribe(void** handle, void (*callback)(void), void* data);

int start_profiler(void** handle, void (*callback)(void), void* data) { return cuptiSubscribe(handle, callback, data); }
