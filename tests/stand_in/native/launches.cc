// Loads kernels and launches them, through the driver's calls and through the runtime's.
#include "launches.h"

#include <driver_types.h>

#include <cstring>
#include <map>

#include "devices.h"
#include "entry.h"
#include "images.h"
#include "log.h"
#include "memory.h"
#include "ptx/module.h"
#include "ptx/run.h"

namespace {

using ptx::Dim3;

struct Image {
  int device;         // a module belongs to one, and a library serves all
  const char* bytes;  // unpacked only when needed: TensorFlow registers thousands
  ptx::Module* module = nullptr;

  ptx::Module& parsed() { return *(module ? module : module = new ptx::Module(ptx_in(bytes))); }
};

struct Function {
  Image* image;
  std::string name;
};

auto& registered =
    immortal<std::map<const void*, Function>>();  // by the address of the host's stub
auto& ptx_of_cubins = immortal<std::map<std::string, std::string>>();  // by the kernel's name
bool skips_cubins;

void give_ptx(const char* name, const char* text) { ptx_of_cubins[name] = text; }
void skip_cubins() { skips_cubins = true; }

const ptx::Kernel* kernel_of(Function& function) {
  Image& image = *function.image;
  if (image.parsed().is_empty() && ptx_of_cubins.contains(function.name)) {
    image.module = new ptx::Module(ptx_of_cubins[function.name]);
  }
  return image.parsed().kernel(function.name);
}

void load_library(Image** out, const char* bytes) {
  note("load", current_device());
  *out = new Image{kEveryDevice, bytes};
  (*out)->parsed();  // now, since the caller may free the bytes
}

void load_module(Image** out, const char* bytes) {
  load_library(out, bytes);
  (*out)->device = current_device();
}

void get_function(Function** out, Image* image, const char* name) {
  *out = new Function{image, name};
  if (!kernel_of(**out) && !skips_cubins) throw CudaError{CUDA_ERROR_NOT_FOUND};
}

void get_function_of_kernel(Function** out, Function* kernel) { *out = kernel; }

void get_global(u64* start, u64* size, Image* image, const char* name) {
  Allocation variable = image->parsed().variable(name);
  if (!variable.start) throw CudaError{CUDA_ERROR_NOT_FOUND};
  if (start) *start = variable.start;
  if (size) *size = variable.size;
}

constexpr int kMostThreads = 1024, kRegisters = 32;

void get_function_attribute(int* out, int which) {
  *out = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? kMostThreads
         : which == CU_FUNC_ATTRIBUTE_NUM_REGS            ? kRegisters
                                                          : 0;
}

void get_function_attributes(cudaFuncAttributes* out) {
  memset(out, 0, offsetof(cudaFuncAttributes, clusterDimMustBeSet));  // older callers' ends there
  out->maxThreadsPerBlock = kMostThreads;
  out->numRegs = kRegisters;
  // CUB picks its host code by this, so it has to be that of the PTX in TensorFlow's wheel.
  out->ptxVersion = out->binaryVersion = 90;
}

void get_blocks_per_multiprocessor(int* out) { *out = 1; }

Command command_of(Function* function, Dim3 grid, Dim3 block, char** arguments, u64 shared_bytes) {
  int owner = function->image->device;
  if (owner != kEveryDevice && owner != current_device()) {
    throw CudaError{CUDA_ERROR_INVALID_HANDLE};
  }
  if (!grid.count() || !block.count() || block.count() > kMostThreads)
    throw CudaError{CUDA_ERROR_INVALID_VALUE};
  Command command{CU_GRAPH_NODE_TYPE_KERNEL, do_nothing, "launch", function->name};

  const ptx::Kernel* kernel = kernel_of(*function);
  if (!kernel) {
    if (!skips_cubins) throw Fault("there is no PTX for " + function->name);
    return command;
  }
  ptx::Launch launch{grid, block, u32(shared_bytes), current_device()};
  for (const ptx::Slot& parameter : kernel->parameters) {
    launch.parameters.resize(parameter.address - ptx::kParameterWindow);
    launch.parameters.append(*arguments++, parameter.size);
  }
  command.work = [=] { ptx::run(*kernel, launch); };
  return command;
}

void launch(Function* function, Dim3 grid, Dim3 block, char** arguments, u64 shared_bytes,
            Stream* handle) {
  Stream& stream = stream_of(handle);
  if (stream.device != current_device()) throw CudaError{CUDA_ERROR_INVALID_HANDLE};
  enqueue(stream, command_of(function, grid, block, arguments, shared_bytes));
}

void launch_by_sizes(Function* function, u32 gx, u32 gy, u32 gz, u32 bx, u32 by, u32 bz,
                     u32 shared_bytes, Stream* stream, char** arguments, void* extra) {
  if (extra) throw Fault("arguments in `extra` are not implemented");
  launch(function, {gx, gy, gz}, {bx, by, bz}, arguments, shared_bytes, stream);
}

void launch_by_config(const CUlaunchConfig* c, Function* function, char** arguments, void* extra) {
  launch_by_sizes(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY,
                  c->blockDimZ, c->sharedMemBytes, (Stream*)c->hStream, arguments, extra);
}

// What nvcc's host code calls.
struct Configuration {
  Dim3 grid, block;
  u64 shared_bytes;
  Stream* stream;
};
thread_local Configuration pushed;

Image* register_image(const char* bytes) { return new Image{kEveryDevice, bytes}; }
void register_function(Image* image, void* stub, char*, const char* name) {
  registered[stub] = {image, name};
}
void get_registered(Function** out, void* stub) { *out = &registered.at(stub); }

void push_configuration(Dim3 grid, Dim3 block, u64 shared_bytes, Stream* stream) {
  pushed = {grid, block, shared_bytes, stream};
}

void pop_configuration(Dim3* grid, Dim3* block, u64* shared_bytes, Stream** stream) {
  *grid = pushed.grid;
  *block = pushed.block;
  *shared_bytes = pushed.shared_bytes;
  *stream = pushed.stream;
}

void launch_registered(void* stub, Dim3 grid, Dim3 block, char** arguments, u64 shared_bytes,
                       Stream* stream) {
  launch(&registered.at(stub), grid, block, arguments, shared_bytes, stream);
}

void launch_registered_by_config(const Configuration* c, void* stub, char** arguments) {
  launch_registered(stub, c->grid, c->block, arguments, c->shared_bytes, c->stream);
}

}  // namespace

Command kernel_command(const CUDA_KERNEL_NODE_PARAMS& c) {
  if (c.extra) throw Fault("arguments in `extra` are not implemented");
  return command_of((Function*)c.func, {c.gridDimX, c.gridDimY, c.gridDimZ},
                    {c.blockDimX, c.blockDimY, c.blockDimZ}, (char**)c.kernelParams,
                    c.sharedMemBytes);
}

EXPORT(cuLibraryLoadData, load_library);
EXPORT(cuLibraryUnload, do_nothing);
EXPORT(cuModuleLoadData, load_module);
EXPORT(cuModuleLoadDataEx, load_module);
EXPORT(cuModuleLoadFatBinary, load_module);
EXPORT(cuModuleUnload, do_nothing);
EXPORT(cuModuleGetFunction, get_function);
EXPORT(cuLibraryGetKernel, get_function);
EXPORT(cuKernelGetFunction, get_function_of_kernel);
EXPORT(cuModuleGetGlobal_v2, get_global);
EXPORT(cuFuncGetAttribute, get_function_attribute);
EXPORT(cuKernelGetAttribute, get_function_attribute);
EXPORT(cudaFuncGetAttributes, get_function_attributes);
EXPORT(cuFuncSetAttribute, do_nothing);
EXPORT(cudaFuncSetAttribute, do_nothing);
EXPORT(cuFuncSetCacheConfig, do_nothing);
EXPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor, get_blocks_per_multiprocessor);
EXPORT(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, get_blocks_per_multiprocessor);
EXPORT(cudaOccupancyMaxActiveBlocksPerMultiprocessor, get_blocks_per_multiprocessor);
EXPORT(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, get_blocks_per_multiprocessor);
EXPORT(cuLaunchKernel, launch_by_sizes);
EXPORT(cuLaunchKernelEx, launch_by_config);

EXPORT(__cudaRegisterFatBinary, register_image);
EXPORT(__cudaRegisterFatBinaryEnd, do_nothing);
EXPORT(__cudaUnregisterFatBinary, do_nothing);
EXPORT(__cudaRegisterFunction, register_function);
EXPORT(__cudaRegisterVar, do_nothing);
EXPORT(__cudaGetKernel, get_registered);
EXPORT(cudaGetFuncBySymbol, get_registered);
EXPORT(__cudaPushCallConfiguration, push_configuration);
EXPORT(__cudaPopCallConfiguration, pop_configuration);
EXPORT(__cudaLaunchKernel, launch);
EXPORT(cudaLaunchKernel, launch_registered);
EXPORT(cudaLaunchKernelExC, launch_registered_by_config);

EXPORT(standInGivePtx, give_ptx);
EXPORT(standInSkipCubins, skip_cubins);
