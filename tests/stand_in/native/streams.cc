// The calls for streams and events.
#include <cuda.h>

#include "devices.h"
#include "entry.h"
#include "log.h"
#include "scheduler.h"

namespace {

struct Event {
  int device;
  Mark recorded;
};

int status_of(const Mark& mark) { return has_passed(mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; }

void create_stream(Stream** out, u32 flags) {
  *out = &new_stream(current_device(), !(flags & CU_STREAM_NON_BLOCKING));
}

void get_priority_range(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
}

void get_stream_context(Stream* stream, u64* out) { *out = context_of(stream_of(stream).device); }
int query_stream(Stream* stream) { return status_of(stream_of(stream).end()); }
void wait_for_event(Stream* stream, Event* event) {
  submit(stream_of(stream), nullptr, {event->recorded});
}

void synchronize_stream(Stream* stream) {
  note("stream sync", stream_of(stream).device);
  wait_for(submit(stream_of(stream)));
}

void launch_host_function(Stream* stream, void (*function)(void*), void* data) {
  submit_callback(stream_of(stream), [=] { function(data); });
}

void create_event(Event** out) { *out = new Event{current_device()}; }
void destroy_event(Event* event) { delete event; }
int query_event(Event* event) { return status_of(event->recorded); }
void get_elapsed_time(float* milliseconds) { *milliseconds = 1; }

void record_event(Event* event, Stream* stream) {
  if (event->device != stream_of(stream).device) throw CudaError{CUDA_ERROR_INVALID_HANDLE};
  event->recorded = submit(stream_of(stream));
}

void synchronize_event(Event* event) {
  note("event sync", event->device);
  wait_for(event->recorded);
}

}  // namespace

EXPORT(cuStreamCreate, create_stream);
EXPORT(cuStreamCreateWithPriority, create_stream);
EXPORT(cudaStreamCreateWithFlags, create_stream);
EXPORT(cudaStreamCreateWithPriority, create_stream);
EXPORT(cuStreamDestroy_v2, do_nothing);  // its work goes on
EXPORT(cudaStreamDestroy, do_nothing);
EXPORT(cuCtxGetStreamPriorityRange, get_priority_range);
EXPORT(cudaDeviceGetStreamPriorityRange, get_priority_range);
EXPORT(cuStreamGetCtx, get_stream_context);
EXPORT(cuStreamQuery, query_stream);
EXPORT(cudaStreamQuery, query_stream);
EXPORT(cuStreamWaitEvent, wait_for_event);
EXPORT(cudaStreamWaitEvent, wait_for_event);
EXPORT(cuStreamSynchronize, synchronize_stream);
EXPORT(cudaStreamSynchronize, synchronize_stream);
EXPORT(cuLaunchHostFunc, launch_host_function);
EXPORT(cudaLaunchHostFunc, launch_host_function);

EXPORT(cuEventCreate, create_event);
EXPORT(cudaEventCreate, create_event);
EXPORT(cudaEventCreateWithFlags, create_event);
EXPORT(cuEventDestroy_v2, destroy_event);
EXPORT(cudaEventDestroy, destroy_event);
EXPORT(cuEventRecord, record_event);
EXPORT(cudaEventRecord, record_event);
EXPORT(cudaEventRecordWithFlags, record_event);
EXPORT(cuEventQuery, query_event);
EXPORT(cudaEventQuery, query_event);
EXPORT(cuEventSynchronize, synchronize_event);
EXPORT(cudaEventSynchronize, synchronize_event);
EXPORT(cuEventElapsedTime, get_elapsed_time);
EXPORT(cuEventElapsedTime_v2, get_elapsed_time);
