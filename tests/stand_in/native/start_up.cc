// The libraries that a framework must find before it will use a GPU, and that do no work here.
#include <cstring>

#include "entry.h"

namespace {

constexpr int kNvmlNotSupported = 3;

// A version that no framework finds too old.
int cudnn_version() { return 99900; }
void get_cudnn_version_part(int which, int* out) { *out = (int[]){9, 99, 0}[which]; }
void create_cudnn_handle(int** out) { *out = new int; }

void get_driver_version(char* out) { strcpy(out, "575.57.08"); }
void get_link_generation(void*, int* out) { *out = 4; }
void get_link_width(void*, int* out) { *out = 16; }
int not_supported() { return kNvmlNotSupported; }

}  // namespace

EXPORT(cudnnGetVersion, cudnn_version);
EXPORT(cudnnGetProperty, get_cudnn_version_part);
EXPORT(cudnnCreate, create_cudnn_handle);
EXPORT(cudnnDestroy, do_nothing);
EXPORT(cudnnSetStream, do_nothing);

// Without NVML, TensorFlow lists no GPU, and does not say why.
EXPORT(nvmlInit_v2, do_nothing);
EXPORT(nvmlShutdown, do_nothing);
EXPORT(nvmlSystemGetDriverVersion, get_driver_version);
EXPORT(nvmlDeviceGetHandleByPciBusId_v2, do_nothing);
EXPORT(nvmlDeviceGetCurrPcieLinkGeneration, get_link_generation);
EXPORT(nvmlDeviceGetCurrPcieLinkWidth, get_link_width);
EXPORT(nvmlDeviceGetFieldValues, do_nothing);
EXPORT(nvmlDeviceGetNvLinkState, not_supported);
EXPORT(nvmlDeviceGetGpuFabricInfoV, not_supported);
